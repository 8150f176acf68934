#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <system_error>

namespace ringtune {

// Parses all of `text` as one number. Gives nothing if it is not one, or does not fit the type.
template <class Number>
std::optional<Number> parse_exactly(std::string_view text) {
  Number number{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace ringtune
