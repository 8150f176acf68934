#pragma once

#include <memory>
#include <vector>

#include "core/text/vocabulary.h"

namespace ringtune {
class JsonFields;
}

namespace ringtune::text {

// Turns words into ids: the "model" of a tokenizer.json. Safe to use from several threads.
class WordModel {
 public:
  virtual ~WordModel() = default;

  virtual const Vocabulary& vocabulary() const = 0;
  virtual void append_ids(std::string_view word, std::vector<TokenId>& ids) const = 0;
  // False when a character would vanish, or become the unknown token.
  virtual bool knows_all_of(std::string_view word) const = 0;
};

std::unique_ptr<WordModel> read_word_model(const JsonFields& model);

}  // namespace ringtune::text
