#pragma once

#include "core/text/prefix_index.h"
#include "core/text/word_model.h"

namespace ringtune::text {

// BERT's model. It takes the longest token again and again, and gives up the whole word if any part has none.
class WordPiece final : public WordModel {
 public:
  // `continuation` starts the tokens that do not start a word.
  WordPiece(const std::vector<PrefixIndex::Entry>& tokens, std::string_view continuation, TokenId unknown,
            size_t most_characters);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void append_ids(std::string_view word, std::vector<TokenId>& ids) const override;
  bool knows_all_of(std::string_view word) const override;

 private:
  // Returns false where it gives up.
  bool append_pieces(std::string_view word, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  PrefixIndex first_;
  PrefixIndex later_;
  TokenId unknown_;
  size_t most_characters_;
};

}  // namespace ringtune::text
