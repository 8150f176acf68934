#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Unless they say otherwise, these take valid UTF-8 and offsets at which a character starts.
namespace ringtune::text {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

inline size_t character_size(char lead_byte) {
  const auto byte = static_cast<unsigned char>(lead_byte);
  if (byte < 0xE0) return byte < 0x80 ? 1 : 2;
  return byte < 0xF0 ? 3 : 4;
}

inline std::string_view character_at(std::string_view text, size_t offset) {
  return text.substr(offset, character_size(text[offset]));
}

inline std::string_view character_before(std::string_view text, size_t offset) {
  size_t start = offset - 1;
  while (is_continuation(text[start])) --start;
  return text.substr(start, offset - start);
}

inline char32_t code_of(std::string_view character) {
  char32_t code = static_cast<unsigned char>(character.front());
  if (character.size() > 1) code &= 0x7FU >> character.size();
  for (const char byte : character.substr(1)) code = code << 6U | (static_cast<unsigned char>(byte) & 0x3FU);
  return code;
}

void append_character(std::string& text, char32_t code);
// Gives a key that is equal for texts that differ only in letter case, in width, or in how their accents are
// composed.
std::string without_case(std::string_view text);

// These two take any bytes.
bool is_utf8(std::string_view bytes);
// Each broken sequence becomes one U+FFFD, as the Unicode standard recommends.
std::string repair_utf8(std::string_view bytes);

}  // namespace ringtune::text
