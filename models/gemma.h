#pragma once

#include "models/decoder_parts.h"

// What Gemma 2, 3 and 4 have in common.
namespace ringtune {

struct GemmaConfig : DecoderConfig {
  GemmaConfig(const JsonFields& fields, std::string family, float gain_offset);

  // A config that has only the RoPE of this type of layer.
  JsonFields with_rope_of(const std::string& layer_type) const;

  GatedMlp::Config mlp;
};

// A part's input is normalised, and so is its output before the residual sum.
struct SandwichNorms {
  SandwichNorms(Layers& layers, const GemmaConfig& config, const std::string& before_name,
                const std::string& after_name)
      : before(config.declare_norm(layers, before_name, config.width)),
        after(config.declare_norm(layers, after_name, config.width)) {}

  // x + after(part(before(x))), where `room` is the part's input_room.
  template <class Part>
  Tensor operator()(const Pass& pass, const Tensor& x, int64_t room, const Part& part) const {
    const auto [normed, residual] = before.fork(pass, x, room);
    return after(pass, part(normed), residual);
  }
  Cost cost() const { return {.kept = 2 * before.gain->elements()}; }

  RmsNorm before;
  RmsNorm after;
};

}  // namespace ringtune
