#pragma once

#include "core/report/header.h"
#include "core/support/json.h"

namespace ringtune {

inline constexpr const char* kModelCardFile = "README.md";

// The evaluation of the weights that were saved. It is empty if there was none.
OrderedJson evaluation_of_result(const FrozenOptions& options, const OrderedJson& summary);

// Writes README.md beside the result, unless the user has a file of that name there. A failure is only a
// warning.
void write_model_card(const RunFacts& facts, const OrderedJson& summary);

}  // namespace ringtune
