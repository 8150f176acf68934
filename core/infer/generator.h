#pragma once

#include "core/generate/settings.h"
#include "core/infer/inference.h"
#include "core/text/tokenizer.h"

namespace ringtune {

struct Prompt {
  int64_t row;                   // seeds this prompt's sampling
  std::span<const TokenId> ids;  // an encoder-decoder's source
};

// Generates text, for several rows at once and with a cache of keys and values.
class Generator {
 public:
  Generator(const Inference& inference, const GenerationSettings& settings, Tokenizer tokenizer,
            uint64_t seed)
      : inference_(inference), settings_(settings), tokenizer_(std::move(tokenizer)), seed_(seed) {}

  // Returns the answers in the prompts' order. A prompt that leaves no room gets an empty text. So do all
  // once a signal has told training to stop, which takes effect within a token.
  std::vector<std::string> answer(std::span<const Prompt> prompts) const;
  // Hands on one answer piece by piece, as it grows. With beams, that is only at its end.
  std::string stream(const Prompt& prompt, const std::function<void(std::string_view)>& show) const;

 private:
  std::string text_of(std::vector<TokenId> ids) const;

  Inference inference_;
  const GenerationSettings& settings_;
  Tokenizer tokenizer_;
  uint64_t seed_;
};

}  // namespace ringtune
