#pragma once

#include "core/support/json.h"

namespace ringtune {

// Parses JSON that ringtune wrote, where no key comes twice. OrderedJson::parse looks for each key among all
// earlier ones, which takes minutes for the scores of many classes. Invalid JSON gives a discarded value.
OrderedJson parse_in_order(std::string_view text);

}  // namespace ringtune
