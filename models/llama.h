#pragma once

#include "models/decoder_parts.h"

namespace ringtune {

// Describes any model with Llama's block: h = x + mixer(norm(x)), and then h + feed_forward(norm(h)).
struct LlamaConfig : DecoderConfig {
  LlamaConfig(const JsonFields& fields, std::string family, std::optional<double> default_rotary_share = {});
  virtual ~LlamaConfig() = default;

  // These declare a block's two parts. Llama's own follow from the fields below.
  virtual std::unique_ptr<TokenMixer> mixer(Layers& layers, int64_t block) const;
  virtual std::unique_ptr<FeedForward> feed_forward(Layers& layers, int64_t block) const;

  RotaryAttention::Config attention;
  GatedMlp::Config mlp;
};

std::unique_ptr<Model> declare_llama_like(const LlamaConfig& config);

}  // namespace ringtune
