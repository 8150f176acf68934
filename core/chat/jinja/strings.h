#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/chat/jinja/budget.h"

// Python's string operations, on valid UTF-8.
namespace ringtune::chat {

enum class Side { kLeft, kRight, kBoth };
enum class LetterCase { kLower, kUpper, kCapitalized };

std::vector<std::string_view> characters_of(std::string_view text);
// Finds a substring. Unlike std::string::find, it never takes quadratic time.
size_t find_text(std::string_view text, std::string_view wanted, size_t from = 0);
// Python's strip(). Without `characters`, it strips white space.
std::string_view stripped(std::string_view text, Side side = Side::kBoth,
                          std::optional<std::string_view> characters = std::nullopt);
// Python's split(). Without a separator, it splits at runs of white space. A negative `most` is no limit.
std::vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator,
                                    int64_t most);
std::vector<std::string_view> lines_of(std::string_view text);
std::string replaced(std::string_view text, std::string_view old, std::string_view replacement, int64_t most,
                     Budget& budget);
std::string in_case(std::string_view text, LetterCase letter_case);
bool is_printable(char32_t code);

}  // namespace ringtune::chat
