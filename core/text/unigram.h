#pragma once

#include "core/text/prefix_index.h"
#include "core/text/word_cache.h"
#include "core/text/word_model.h"

namespace ringtune::text {

// SentencePiece's usual model. It cuts a word into the tokens whose scores have the highest sum.
class Unigram final : public WordModel {
 public:
  // A token's id is its index, in `tokens` and in `scores`.
  Unigram(std::vector<PrefixIndex::Entry> tokens, std::vector<double> scores, TokenId unknown,
          bool byte_fallback);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void append_ids(std::string_view word, std::vector<TokenId>& ids) const override;
  bool knows_all_of(std::string_view word) const override;

 private:
  // Neighbouring unknown characters are one piece.
  std::vector<std::string_view> best_pieces(std::string_view word) const;
  // Returns false when the piece is unknown.
  bool append_piece(std::string_view piece, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  PrefixIndex index_;
  std::vector<double> scores_;
  TokenId unknown_;
  double unknown_score_;
  bool byte_fallback_;
  mutable WordCache cache_;
};

}  // namespace ringtune::text
