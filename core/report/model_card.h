#pragma once

#include "core/report/header.h"
#include "core/support/json.h"

namespace ringtune {

inline constexpr const char* kModelCardFile = "README.md";

// That of the weights which were saved. It is empty if there was none.
OrderedJson evaluation_of_result(const FrozenOptions& options, const OrderedJson& summary);

// Writes it beside the result, unless the user has a file of that name there. A failure is only a warning.
void write_model_card(const RunFacts& facts, const OrderedJson& summary);

}  // namespace ringtune
