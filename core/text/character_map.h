#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ringtune::text {

// SentencePiece's compiled rules for normalising: a double-array trie, and the texts that it points to.
class CharacterMap {
 public:
  // Returns nothing for a damaged one.
  static std::optional<CharacterMap> from_base64(std::string_view encoded);

  std::string apply(std::string_view text) const;

 private:
  // Of the shortest start of `text` that has one.
  std::optional<std::string_view> replacement_of(std::string_view text) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends with a zero
};

}  // namespace ringtune::text
