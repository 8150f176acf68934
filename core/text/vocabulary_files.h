#pragma once

#include <optional>
#include <string>

#include "core/support/files.h"

namespace ringtune {

// A tokenizer as older checkpoints have it. Its class supplies the pipeline.
struct VocabularyFiles {
  Path vocabulary;                 // vocab.json, or BERT's vocab.txt
  std::optional<Path> merges_txt;  // comes with vocab.json
  std::optional<Path> tokenizer_config;
  std::optional<Path> special_tokens_map;
  std::optional<Path> added_tokens;
  std::string model_type;  // of config.json: decides the class when tokenizer_config.json names none
};

// The text of the equivalent tokenizer.json.
std::string as_tokenizer_json(const VocabularyFiles& files);

}  // namespace ringtune
