#include "core/text/character_map.h"

#include <openssl/evp.h>
#include <utf8proc.h>

#include <cstring>

#include "core/text/utf8.h"

namespace ringtune::text {
namespace {

// A longer grapheme cluster is taken a character at a time, as in `tokenizers`.
constexpr size_t kMostClusterBytes = 5;

uint32_t offset_of(uint32_t unit) { return (unit >> 10U) << ((unit & 0x200U) >> 6U); }
uint32_t label_of(uint32_t unit) { return unit & 0x8000'00FFU; }
bool has_leaf(uint32_t unit) { return (unit & 0x100U) != 0; }
uint32_t value_of(uint32_t unit) { return unit & 0x7FFF'FFFFU; }

std::string_view first_cluster(std::string_view text) {
  const auto code_at = [&](size_t at) { return static_cast<int32_t>(code_of(character_at(text, at))); };
  int32_t state = 0;
  size_t end = character_size(text.front());
  for (size_t last = 0;
       end < text.size() && !utf8proc_grapheme_break_stateful(code_at(last), code_at(end), &state);
       end += character_size(text[end]))
    last = end;
  return text.substr(0, end);
}

}  // namespace

std::optional<CharacterMap> CharacterMap::from_base64(std::string_view encoded) {
  std::string bytes(encoded.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(encoded.data()),
                                   static_cast<int>(encoded.size()));
  uint32_t trie_bytes = 0;
  if (size < int{sizeof trie_bytes}) return std::nullopt;
  bytes.resize(size);
  std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > bytes.size() - sizeof trie_bytes)
    return std::nullopt;

  CharacterMap map;
  map.units_.resize(trie_bytes / 4);
  std::memcpy(map.units_.data(), bytes.data() + sizeof trie_bytes, trie_bytes);
  map.replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
  return is_utf8(map.replacements_) ? std::optional(std::move(map)) : std::nullopt;
}

std::optional<std::string_view> CharacterMap::replacement_of(std::string_view text) const {
  size_t place = offset_of(units_.front());
  for (const char byte : text) {
    const auto label = static_cast<unsigned char>(byte);
    place ^= label;
    if (label == 0 || place >= units_.size() || label_of(units_[place]) != label) break;
    const uint32_t unit = units_[place];
    place ^= offset_of(unit);
    if (!has_leaf(unit) || place >= units_.size()) continue;
    const size_t start = value_of(units_[place]);
    if (start >= replacements_.size() || is_continuation(replacements_[start])) break;
    return replacements_.c_str() + start;
  }
  return std::nullopt;
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string result;
  while (!text.empty()) {
    const std::string_view cluster = first_cluster(text);
    text.remove_prefix(cluster.size());
    if (const auto whole = cluster.size() <= kMostClusterBytes ? replacement_of(cluster) : std::nullopt) {
      result += *whole;
      continue;
    }
    for (size_t at = 0; at < cluster.size(); at += character_size(cluster[at]))
      result += replacement_of(character_at(cluster, at)).value_or(character_at(cluster, at));
  }
  return result;
}

}  // namespace ringtune::text
