#pragma once

#include <optional>
#include <string>

#include "core/layers/activations.h"
#include "core/layers/attention.h"
#include "core/layers/layers.h"

namespace ringtune {

// The parts that decoders' blocks are built from. Each takes a normalised input and the residual, and returns
// residual + part(input): the part's last matrix product does that addition.

// The last linear layer of a part, with the dropout that some families put before the residual sum.
struct OutputProjection {
  const Linear& linear;
  DropoutSite dropout;

  Tensor operator()(const Pass& pass, const Tensor& input, const Tensor& residual) const {
    return dropout.is_active(pass) ? dropout(pass, linear(pass, input), residual)
                                   : linear(pass, input, residual);
  }
};

// Causal self-attention with rotary positions and grouped keys.
class RotaryAttention {
 public:
  struct Config {
    int64_t width;
    AttentionSpec attention;
    bool qkv_bias = false;
    bool output_bias = false;
    std::string output_name = "o_proj";
    double output_dropout = 0;
    bool input_has_room = false;  // the block gives its input the input_room
  };

  RotaryAttention(Layers& layers, const std::string& module, const Config& config);

  // Queries and keys are then normalised, head by head.
  void add_head_norms(Layers& layers, const std::string& module, double epsilon);

  Tensor operator()(const Pass& pass, const RotaryEmbedding& rotation, const Tensor& x,
                    const Tensor& residual) const {
    const Heads heads = split_and_rotate(pass, qkv_proj_(pass, x), attention_.heads(), rotation, head_norms_);
    return o_proj_(pass, attention_(pass, heads, pass.tokens), residual);
  }

  int64_t input_room() const { return qkv_proj_.input_room(); }
  // The cost of a block that has only this part. With `shares_input`, something else keeps `x` anyway.
  BlockCost cost(bool shares_input = false) const;

 private:
  Attention attention_;
  const Linear& qkv_proj_;
  OutputProjection o_proj_;
  std::optional<HeadNorms> head_norms_;
};

// down(silu(gate(x)) * up(x))
class GatedMlp {
 public:
  GatedMlp(Layers& layers, const std::string& module, int64_t width, int64_t inner_width, bool has_bias);

  Tensor operator()(const Pass& pass, const Tensor& x, const Tensor& residual) const {
    return down_proj_(pass, swiglu(pass, gate_up_proj_(pass, x), down_proj_.input_room()), residual);
  }
  int64_t input_room() const { return gate_up_proj_.input_room(); }

  Cost cost() const {
    return Cost{.kept = gate_up_proj_.outputs()} + gate_up_proj_.cost() + down_proj_.cost();
  }

 private:
  const Linear& gate_up_proj_;
  const Linear& down_proj_;
};

}  // namespace ringtune
