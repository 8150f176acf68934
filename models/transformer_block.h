#pragma once

#include <optional>
#include <variant>

#include "core/layers/attention.h"
#include "core/layers/model.h"

// The original transformer's block, as encoders and encoder-decoders have it: self-attention, cross-attention
// in a decoder, and an MLP.
namespace ringtune {

struct TransformerConfig {
  enum class Norm { kLayerNormAfter, kLayerNormBefore, kRmsNormBefore };

  // The modules of one part of a block. Their names follow the block's prefix.
  struct Part {
    std::string name;  // of an attention module; it keys its dropout
    // Attention's q, k and v, or the MLP's first layer or its gate and up. They may be one fused module.
    std::vector<std::string> inputs;
    std::string output;
    std::string norm;    // empty for none
    double dropout = 0;  // of the part's result
  };

  int64_t width;
  HeadCounts heads;
  int64_t mlp_width;
  Norm norm;
  double norm_epsilon;
  GeluForm activation;
  double attention_dropout = 0;
  double activation_dropout = 0;
  Part self_attention;
  std::optional<Part> cross_attention;  // makes it a decoder's block
  Part mlp;

  bool attention_has_bias = true;
  bool mlp_has_bias = true;
  bool norm_has_bias = true;
  bool is_gated = false;
  bool mlp_output_keeps_precision = false;
  bool has_position_bias = false;  // and then its scores are not scaled
  int64_t window = 0;
};

// What a block takes besides its input.
struct BlockContext {
  Pass pass;
  Pass source = pass;
  std::optional<RotaryEmbedding> rotation;
  Tensor encoded;  // undefined in an encoder, and once its keys and values are in the cache
  Tensor position_bias;
};

// The norm, the last linear layer and the dropout with which a part joins the residual stream.
class ResidualConnection {
 public:
  ResidualConnection(Layers& layers, const TransformerConfig& config, const std::string& prefix,
                     const TransformerConfig::Part& part, int64_t inputs);

  NormFork enter(const Pass& pass, const Tensor& x) const;
  Tensor leave(const Pass& pass, const Tensor& inner, const Tensor& residual) const;
  Cost cost(bool shares_input) const;

 private:
  Linear& linear_;
  DropoutSite dropout_;
  bool norms_after_;
  std::variant<std::monostate, LayerNorm, RmsNorm> norm_;
};

class TransformerBlock {
 public:
  TransformerBlock(Layers& layers, const TransformerConfig& config, const std::string& prefix);

  Tensor operator()(BlockRunner& run, const Tensor& x, const BlockContext& context) const;
  BlockCost cost() const;

 private:
  struct CrossAttention {
    const Linear& q;
    const Linear& kv;
    Attention attention;
    ResidualConnection connection;
  };

  Tensor attend_to_self(const Tensor& x, const BlockContext& context) const;
  Tensor attend_across(const CrossAttention& cross, const Tensor& x, const BlockContext& context) const;
  Tensor feed_forward(const Pass& pass, const Tensor& x) const;
  Tensor activate(const Pass& pass, const Tensor& inner) const;

  const Linear& qkv_;
  Attention attention_;
  ResidualConnection around_attention_;
  const Linear& mlp_input_;
  GeluForm activation_;
  bool is_gated_;
  DropoutSite activation_dropout_;
  ResidualConnection around_mlp_;
  std::optional<CrossAttention> cross_;
};

// output(dropout(activation(dense(dropout(state)))))
struct TwoLayerHead {
  std::string dense;
  std::string output;
  double input_dropout = 0;
  double hidden_dropout = 0;
  Tensor (Tensor::*activation)() const = &Tensor::tanh;

  SequenceHead declare(Layers& layers, int64_t width, int64_t outputs) const;
};

// Positions that start at `padding_id` + 1. A padding token in a text is not counted, and gets `padding_id`.
Tensor positions_after_padding(const Pass& pass, int64_t padding_id);

}  // namespace ringtune
