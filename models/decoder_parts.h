#pragma once

#include <optional>
#include <string>

#include "core/layers/activations.h"
#include "models/decoder.h"

namespace ringtune {

// The parts that decoders' blocks are built from. Each takes a normalised input and the residual, and returns
// residual + part(input): the part's last matrix product does that addition. The residual may be undefined.

// The part that lets a token see the earlier ones.
class TokenMixer {
 public:
  virtual ~TokenMixer() = default;
  virtual Tensor operator()(const Pass& pass, const Rotations& rotations, const Tensor& x,
                            const Tensor& residual) const = 0;
  virtual int64_t input_room() const = 0;
  // The cost of a block that has only this part.
  virtual BlockCost cost() const = 0;
};

// The part that treats each token alone.
class FeedForward {
 public:
  virtual ~FeedForward() = default;
  virtual Tensor operator()(const Pass& pass, const Tensor& x, const Tensor& residual) const = 0;
  virtual int64_t input_room() const = 0;
  virtual Cost cost() const = 0;
};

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
class RotaryAttention final : public TokenMixer {
 public:
  struct Config {
    int64_t width;
    AttentionSpec attention;
    std::optional<size_t> rope = 0;  // none for a block that does not rotate
    bool qkv_bias = false;
    bool output_bias = false;
    bool is_fused = false;             // q, k and v are the one module qkv_proj
    bool is_gated = false;             // each query is followed by a gate for its head's output
    std::optional<RmsNorm> head_norm;  // the settings of one for the queries' heads, and one for the keys'
    std::string output_name = "o_proj";
    double output_dropout = 0;
    bool input_has_room = true;  // the block gives its input the input_room
    bool input_is_kept = false;  // by another part, so its memory is not counted here
  };

  RotaryAttention(Layers& layers, const std::string& module, const Config& config);

  Tensor operator()(const Pass& pass, const Rotations& rotations, const Tensor& x,
                    const Tensor& residual) const override;
  int64_t input_room() const override { return qkv_proj_.input_room(); }
  BlockCost cost() const override;

 private:
  Config config_;
  Attention attention_;
  const Linear& qkv_proj_;
  OutputProjection o_proj_;
  std::optional<HeadNorms> head_norms_;
};

// down(activation(gate(x)) * up(x))
class GatedMlp final : public FeedForward {
 public:
  struct Config {
    int64_t width;
    int64_t inner_width;
    GluActivation activation = kSwiGlu;
    bool has_bias = false;
    bool is_fused = false;  // gate and up are the one module gate_up_proj
    double output_dropout = 0;
  };

  GatedMlp(Layers& layers, const std::string& module, const Config& config);

  Tensor operator()(const Pass& pass, const Tensor& x, const Tensor& residual) const override {
    return down_proj_(pass, glu(pass, gate_up_proj_(pass, x), activation_, down_proj_.linear.input_room()),
                      residual);
  }
  int64_t input_room() const override { return gate_up_proj_.input_room(); }
  Cost cost() const override {
    return Cost{.kept = gate_up_proj_.outputs()} + gate_up_proj_.cost() + down_proj_.linear.cost();
  }

 private:
  GluActivation activation_;
  const Linear& gate_up_proj_;
  OutputProjection down_proj_;
};

// Marks a linear layer whose input comes with its input_room.
inline const Linear& joining_lora(Linear& linear) {
  linear.may_join_lora = true;
  return linear;
}

}  // namespace ringtune
