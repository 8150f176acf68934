#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/merge_table.h"
#include "core/text/word_cache.h"
#include "core/text/word_model.h"

namespace ringtune::text {

struct BpeOptions {
  std::string place;  // names the file in messages
  std::optional<std::string> unk_token;
  bool fuse_unk;
  bool byte_fallback;
  bool ignore_merges;
};

// Turns words into ids by byte-pair encoding. Once the merges are added, safe to use from several threads.
class Bpe final : public WordModel {
 public:
  Bpe(Vocabulary vocabulary, BpeOptions options);
  // Merges must be added in order of rank.
  void add_merge(std::string_view left, std::string_view right);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void append_ids(std::string_view word, std::vector<TokenId>& ids) const override;
  bool knows_all_of(std::string_view word) const override;

 private:
  bool can_cut_before_metaspace(std::string_view word, size_t at) const;
  void append_merged(std::string_view word, std::vector<TokenId>& ids) const;
  std::vector<TokenId> symbols_of(std::string_view word) const;
  bool append_fallback(std::string_view character, std::vector<TokenId>& symbols) const;
  TokenId unknown_id() const;

  Vocabulary vocabulary_;
  BpeOptions options_;
  MergeTable merges_;
  std::array<std::optional<TokenId>, 256> fallback_ids_;
  // No merge joins a "▁" to the word before it.
  bool metaspace_starts_words_;
  mutable WordCache cache_;
};

}  // namespace ringtune::text
