#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/character_set.h"
#include "core/text/regex.h"

namespace ringtune::text {

// Finds what a Split or a Replace acts on, from left to right.
using Pattern = std::function<std::vector<TextRange>(std::string_view text)>;

Pattern regex_pattern(const std::string& expression);
Pattern literal_pattern(std::string literal);
// Matches each character of the set by itself.
Pattern character_pattern(CharacterSet members);

}  // namespace ringtune::text
