#pragma once

#include <string>

#include "core/data/encoding_rules.h"
#include "core/data/row_selector.h"

namespace ringtune {

// The token cache's key. It leaves out files' names and dates, so that it is the same on every node.
std::string fingerprint_of(const RowSelector& selector, const DataOptions& options, const TextModel& model,
                           const EncodingRules& rules, int threads);

}  // namespace ringtune
