#pragma once

#include "core/options/frozen_options.h"
#include "core/support/json.h"

namespace ringtune {

// "  eval_loss 1.2345  eval_accuracy 0.9000"
std::string scores_of(const OrderedJson& evaluation);

// Prints what a completed run has made, where it is, and what to run next.
void print_closing(const FrozenOptions& options, const OrderedJson& summary);

}  // namespace ringtune
