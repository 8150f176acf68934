#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/support/files.h"
#include "core/text/frame.h"
#include "core/text/token_id.h"

namespace ringtune {

namespace text {
struct Pipeline;
}

// A tokenizer.json pipeline. Safe to use from several threads at once.
class Tokenizer {
 public:
  // As in transformers, tokenizer_config.json may declare more added tokens.
  explicit Tokenizer(const Path& tokenizer_json, const std::optional<Path>& tokenizer_config = std::nullopt);

  // `text` is valid UTF-8. Truncation and padding saved in the file are ignored.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;
  // Encodes a text that goes on from another, so without the space that many tokenizers put at a text's
  // start.
  std::vector<TokenId> encode_continuation(std::string_view text) const;
  // The first character that would vanish or become the unknown token. Empty when there is none.
  std::string_view unknown_character_in(std::string_view text) const;
  // What add_special_tokens puts around a text.
  const TokenFrame& single_frame() const;
  // What add_special_tokens puts around a pair of texts. Rejects a tokenizer that does not put the first
  // before the second.
  const TokenFrame& pair_frame() const;
  // Ids that name no token are skipped.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = false) const;

  std::optional<TokenId> id_of(std::string_view token) const;
  std::optional<std::string> token_of(TokenId id) const;
  // Whether it is one of "added_tokens", as special tokens are.
  bool is_added(TokenId id) const;
  // How many tokens there are.
  int64_t size() const;
  int64_t size_without_added() const;

 private:
  Path path_;
  std::shared_ptr<const text::Pipeline> pipeline_;
};

}  // namespace ringtune
