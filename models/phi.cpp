// Phi-1.5 and Phi-2: one LayerNorm feeds attention and the MLP side by side.
#include "models/decoder_parts.h"
#include "models/families.h"

namespace ringtune {
namespace {

struct PhiConfig : DecoderConfig {
  explicit PhiConfig(const JsonFields& fields)
      : DecoderConfig(fields, "Phi"),
        mlp_width(size_field(json, "intermediate_size")),
        residual_dropout(probability_field(json, "resid_pdrop")),
        embedding_dropout(probability_field(json, "embd_pdrop")),
        activation(gelu_field(json, "hidden_act", "gelu_new")) {
    norm.epsilon = positive_field(json, "layer_norm_eps", 1e-5);
    require_value(json, "qk_layernorm", false);
    add_rope(json, heads.size, /*default_share=*/0.5);
  }

  RotaryAttention::Config attention() const {
    return {.width = width,
            .attention = {AttentionSpec::Kind::kCausal, heads, attention_dropout},
            .qkv_bias = true,
            .output_bias = true,
            .output_name = "dense",
            .output_dropout = residual_dropout,
            .input_has_room = false,
            .input_is_kept = true};
  }

  int64_t mlp_width;
  double residual_dropout;
  double embedding_dropout;
  GeluForm activation;
};

// x + attention(norm(x)) + mlp(norm(x))
class PhiBlock {
 public:
  PhiBlock(Layers& layers, const PhiConfig& config, const std::string& prefix)
      : activation_(config.activation),
        input_layernorm_(layers.layer_norm(prefix + "input_layernorm", config.width, config.norm.epsilon)),
        self_attn_(layers, prefix + "self_attn", config.attention()),
        fc1_(layers.linear(prefix + "mlp.", {{"fc1", config.mlp_width}}, config.width, true)),
        fc2_{layers.linear(prefix + "mlp.", {{"fc2", config.width}}, config.mlp_width, true),
             {prefix + "mlp.output", config.residual_dropout}} {}

  Tensor operator()(const Pass& pass, const Rotations& rotations, const Tensor& x) const {
    const auto [normed, residual] = input_layernorm_.fork(pass, x);
    const Tensor attended = self_attn_(pass, rotations, normed, residual);
    return in_tiles(pass, {normed, attended}, [this](const Pass& tile, const Tensors& inputs) {
      return fc2_(tile, gelu(tile, fc1_(tile, inputs[0]), activation_), inputs[1]);
    });
  }

  BlockCost cost() const {
    BlockCost cost = self_attn_.cost();
    // The norm keeps its input and its output. The MLP's gradient for it waits while attention's is found.
    const Cost norm{.kept = 2 * cost.width, .working = 2 * cost.width + cost.multiplies_per_key()};
    cost.attention = norm + cost.attention;
    cost.mlp = Cost{.kept = fc1_.outputs()} + fc1_.cost(/*shares_input=*/true) + fc2_.linear.cost();
    cost.mlp_inputs = 2 * cost.width;
    return cost;
  }

 private:
  GeluForm activation_;
  LayerNorm input_layernorm_;
  RotaryAttention self_attn_;
  const Linear& fc1_;
  OutputProjection fc2_;
};

class Phi final : public Decoder {
 public:
  explicit Phi(const PhiConfig& config)
      : Decoder(config, /*lm_head_has_bias=*/true),
        embed_dropout_("model.embed_dropout", config.embedding_dropout),
        final_layernorm_(layers().layer_norm("model.final_layernorm", config.width, config.norm.epsilon)) {
    for (int64_t index = 0; index < config.blocks; ++index)
      blocks_.emplace_back(layers(), config, block_prefix(index));
  }

  std::vector<BlockCost> block_costs() const override { return costs_of(blocks_); }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Pass pass{compute, streams.front(), checkpointing.mlp_tile_tokens};
    Tensor x = embed_dropout_(pass, embed_tokens(pass));
    return final_layernorm_(pass, through_blocks(pass, checkpointing, blocks_, std::move(x)));
  }

 private:
  DropoutSite embed_dropout_;
  std::vector<PhiBlock> blocks_;
  LayerNorm final_layernorm_;
};

}  // namespace

std::unique_ptr<Model> declare_phi(const JsonFields& json) { return std::make_unique<Phi>(PhiConfig(json)); }

}  // namespace ringtune
