#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ringtune {

using Words = std::vector<std::string>;

// Splits at any white space.
Words split_words(std::string_view list);

// Whether `word` is one of the words of `list`.
bool is_among(std::string_view word, std::string_view list);

std::string ascii_lower(std::string_view text);

// Strips blanks from both ends, no-break spaces included.
std::string_view trimmed(std::string_view text);

}  // namespace ringtune
