#pragma once

#include <string>
#include <vector>

#include "core/text/added_tokens.h"
#include "core/text/vocabulary_files.h"

namespace ringtune::text {

enum class TokenizerClass { kRoberta, kGpt2, kQwen2, kBert };

// What transformers makes of the small files beside a vocabulary, with the defaults of the tokenizer's class.
struct TokenizerSettings {
  TokenizerClass kind = TokenizerClass::kGpt2;
  bool add_prefix_space = false;
  std::vector<AddedToken> added_tokens;  // in the order in which they get ids
  // What is put around a text, or empty. Both are among the added tokens.
  std::string first_token;
  std::string last_token;
  std::string unknown_token;
};

TokenizerSettings read_tokenizer_settings(const VocabularyFiles& files);

// The added and special tokens of a tokenizer_config.json, in the order in which new ones get ids.
std::vector<AddedToken> declared_tokens(const Path& tokenizer_config);

}  // namespace ringtune::text
