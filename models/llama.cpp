#include "models/llama.h"

#include "models/families.h"

namespace ringtune {
namespace {

class LlamaBlock {
 public:
  LlamaBlock(Layers& layers, const LlamaConfig& config, int64_t index, const std::string& prefix)
      : input_layernorm_(config.declare_norm(layers, prefix + "input_layernorm", config.width)),
        self_attn_(config.mixer(layers, index)),
        post_attention_layernorm_(
            config.declare_norm(layers, prefix + "post_attention_layernorm", config.width)),
        mlp_(config.feed_forward(layers, index)) {}

  Tensor operator()(const Pass& pass, const Rotations& rotations, const Tensor& x) const {
    return in_tiles(pass, {attend(pass, rotations, x)},
                    [this](const Pass& tile, const Tensors& h) { return feed_forward(tile, h[0]); });
  }

  BlockCost cost() const {
    BlockCost cost = self_attn_->cost();
    const Cost norm{.kept = cost.width};
    cost.attention = norm + cost.attention;
    cost.mlp = norm + mlp_->cost();
    cost.mlp_inputs = cost.width;
    return cost;
  }

 private:
  Tensor attend(const Pass& pass, const Rotations& rotations, const Tensor& x) const {
    const auto [normed, residual] = input_layernorm_.fork(pass, x, self_attn_->input_room());
    return (*self_attn_)(pass, rotations, normed, residual);
  }

  Tensor feed_forward(const Pass& pass, const Tensor& h) const {
    const auto [normed, residual] = post_attention_layernorm_.fork(pass, h, mlp_->input_room());
    return (*mlp_)(pass, normed, residual);
  }

  RmsNorm input_layernorm_;
  std::unique_ptr<TokenMixer> self_attn_;
  RmsNorm post_attention_layernorm_;
  std::unique_ptr<FeedForward> mlp_;
};

}  // namespace

LlamaConfig::LlamaConfig(const JsonFields& fields, std::string family,
                         std::optional<double> default_rotary_share)
    : DecoderConfig(fields, std::move(family)),
      attention{width, {AttentionSpec::Kind::kCausal, heads, attention_dropout}},
      mlp{.width = width} {
  norm.epsilon = positive_field(json, "rms_norm_eps", 1e-6);
  require_value<std::string>(json, "hidden_act", "silu");
  add_rope(json, heads.size, default_rotary_share);
}

std::unique_ptr<TokenMixer> LlamaConfig::mixer(Layers& layers, int64_t block) const {
  RotaryAttention::Config own = attention;
  own.attention.window = windows[block];
  if (!rotates[block]) own.rope.reset();
  return std::make_unique<RotaryAttention>(layers, block_prefix(block) + "self_attn", own);
}

std::unique_ptr<FeedForward> LlamaConfig::feed_forward(Layers& layers, int64_t block) const {
  GatedMlp::Config own = mlp;
  own.inner_width = size_field(json, "intermediate_size");
  return std::make_unique<GatedMlp>(layers, block_prefix(block) + "mlp", own);
}

std::unique_ptr<Model> declare_llama_like(const LlamaConfig& config) {
  return std::make_unique<PlainDecoder<LlamaBlock>>(config);
}

std::unique_ptr<Model> declare_llama(const JsonFields& json) {
  LlamaConfig config(json, "Llama");
  config.attention.qkv_bias = config.attention.output_bias = json.get("attention_bias", false);
  config.mlp.has_bias = json.get("mlp_bias", false);
  return declare_llama_like(config);
}

}  // namespace ringtune
