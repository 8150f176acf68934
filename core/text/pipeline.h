#pragma once

#include <optional>

#include "core/support/files.h"
#include "core/text/added_tokens.h"
#include "core/text/decoder.h"
#include "core/text/frame.h"
#include "core/text/normalizer.h"
#include "core/text/pre_tokenizer.h"
#include "core/text/word_model.h"

namespace ringtune::text {

struct PostProcessor {
  TokenFrame single;
  std::optional<TokenFrame> pair = TokenFrame();  // nothing when its template is not A and then B
};

// The stages of a tokenizer.json.
struct Pipeline {
  AddedTokens added_tokens;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::unique_ptr<WordModel> model;
  PostProcessor post_processor;
  Decoder decoder;
};

// Rejects a malformed file, and every stage that we lack. Those of `more_tokens` that it lacks are added.
Pipeline read_pipeline(const Path& tokenizer_json, const std::vector<AddedToken>& more_tokens);

}  // namespace ringtune::text
