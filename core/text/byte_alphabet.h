#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// How vocabularies spell raw bytes and spaces.
namespace ringtune::text {

// SentencePiece's space.
inline constexpr std::string_view kMetaspace = "▁";

// ByteLevel gives each byte a printable character, such as Ġ for a space.
std::string to_byte_level(std::string_view bytes);
// Returns nothing when `text` has a character outside that alphabet.
std::optional<std::string> from_byte_level(std::string_view text);

// Byte fallback gives each byte a token, such as <0x0A> for a newline.
std::string to_fallback_token(uint8_t byte);
std::optional<char> from_fallback_token(std::string_view token);

}  // namespace ringtune::text
