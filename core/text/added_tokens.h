#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/text/normalizer.h"
#include "core/text/vocabulary.h"

namespace ringtune::text {

struct AddedToken {
  std::string content;
  bool normalized;   // sought in the normalised text, not in the raw one
  bool single_word;  // not matched inside a word
  bool lstrip;       // swallows the white space before it
  bool rstrip;
  bool special;  // left out of decoded text on request
};

// Finds tokens in a text: the leftmost, and of those the longest.
class TokenFinder {
 public:
  // Of two tokens with one spelling, the first is kept. `tokenizers` picks one at random.
  void add(std::string_view spelling, TokenId id, const AddedToken& token);
  // Appends the tokens found to `ids`, and passes the text between them to `on_text`, all in order.
  void split(const Piece& piece, std::vector<TokenId>& ids, const std::function<void(Piece&)>& on_text) const;

 private:
  struct Entry {
    TokenId id;
    size_t size;
    AddedToken token;
  };
  const Entry* longest_at_start(std::string_view text) const;

  // A trie over bytes, whose root is node 0.
  std::unordered_map<size_t, size_t> child_of_edge_;
  std::unordered_map<size_t, Entry> entry_of_node_;
  std::array<bool, 256> starts_a_token_{};
};

// The tokens that bypass the model.
class AddedTokens {
 public:
  AddedTokens(const std::vector<AddedToken>& tokens, const Vocabulary& model, const Normalizer& normalizer);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  const TokenFinder& in_raw_text() const { return in_raw_text_; }
  const TokenFinder& in_normalized_text() const { return in_normalized_text_; }
  // The token as it is found in a text, and so as it is decoded.
  std::optional<std::string> spelling_of(TokenId id) const { return spellings_.token_of(id); }
  bool is_special(std::string_view token) const { return special_.contains(token); }

 private:
  std::set<std::string, std::less<>> special_;
  Vocabulary vocabulary_;
  Vocabulary spellings_;
  TokenFinder in_raw_text_;
  TokenFinder in_normalized_text_;
};

}  // namespace ringtune::text
