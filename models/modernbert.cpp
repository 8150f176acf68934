// ModernBERT: an encoder with rotary positions, gated MLPs, and a window in two blocks of three.
#include <ATen/ops/arange.h>
#include <ATen/ops/embedding_bag.h>

#include <array>

#include "core/layers/activations.h"
#include "models/config_fields.h"
#include "models/families.h"
#include "models/rope_settings.h"
#include "models/transformer_block.h"

namespace ringtune {
namespace {

Model::Traits modernbert_traits(const JsonFields& json) {
  return {.family = "ModernBert",
          .kind = ModelKind::kEncoder,
          .vocabulary = size_field(json, "vocab_size", 50'368),
          .max_positions = size_field(json, "max_position_embeddings", 8192),
          .weight_deviation = json.get("initializer_range", 0.02),
          .head_matrix = "classifier.weight",
          .pooler = "head"};
}

TransformerConfig block_config(const JsonFields& json) {
  const int64_t width = size_field(json, "hidden_size", 768);
  const int64_t heads = size_field(json, "num_attention_heads", 12, 4096);
  if (width % heads != 0) json.reject_value("num_attention_heads", "a divisor of hidden_size");
  const double attention_dropout = probability_field(json, "attention_dropout");
  return {.width = width,
          .heads = {heads, heads, width / heads},
          .mlp_width = size_field(json, "intermediate_size", 1152),
          .norm = TransformerConfig::Norm::kLayerNormBefore,
          .norm_epsilon = positive_field(json, "norm_eps", 1e-5),
          .activation = gelu_field(json, "hidden_activation", "gelu"),
          .attention_dropout = attention_dropout,
          .activation_dropout = probability_field(json, "mlp_dropout"),
          .self_attention = {"attn", {"attn.Wqkv"}, "attn.Wo", "attn_norm", attention_dropout},
          .mlp = {"", {"mlp.Wi"}, "mlp.Wo", "mlp_norm"},
          .attention_has_bias = json.get("attention_bias", false),
          .mlp_has_bias = json.get("mlp_bias", false),
          .norm_has_bias = json.get("norm_bias", false),
          .is_gated = true};
}

std::vector<bool> windowed_blocks(const JsonFields& json) {
  const int64_t count = size_field(json, "num_hidden_layers", 22, 4096);
  const int64_t period = size_field(json, "global_attn_every_n_layers", 3);
  const std::vector<std::string> types = json.names("layer_types");
  if (!types.empty() &&
      std::ranges::count(types, "sliding_attention") + std::ranges::count(types, "full_attention") != count)
    json.reject_value("layer_types", "sliding_attention or full_attention for each layer");
  std::vector<bool> windowed(count);
  for (int64_t index = 0; index < count; ++index)
    windowed[index] = types.empty() ? index % period != 0 : types[index] == "sliding_attention";
  return windowed;
}

// Gives each token its row's mean. Only the first token's is read, so only that one has a gradient.
Tensor row_means(const Pass& pass, const Tensor& x) {
  const PackedSequences& tokens = pass.tokens;
  const Tensor ends = tokens.offsets.device.to(at::kLong);
  const Tensor starts = ends.slice(0, 0, -1);
  const Tensor lengths = ends.slice(0, 1).sub(starts).unsqueeze(1);
  const Tensor rows = tokens.positions.eq(0).cumsum(0).sub_(1);
  const Tensor sums =
      std::get<0>(at::embedding_bag(detached(x), at::arange(x.size(0), ends.options()), starts));
  return with_backward(
      {x}, {sums.div(lengths).index_select(0, rows)}, /*has_parameters=*/false,
      [=](const Tensors& gradients) {
        return Tensors{gradients[0].index_select(0, starts).div_(lengths).index_select(0, rows)};
      })[0];
}

class ModernBert final : public Model {
 public:
  explicit ModernBert(const JsonFields& json)
      : Model(modernbert_traits(json)),
        json_(json),
        block_(block_config(json)),
        windowed_(windowed_blocks(json)),
        words_{&layers().table("model.embeddings.tok_embeddings", traits().vocabulary, block_.width), 1,
               json.get<int64_t>("pad_token_id", 50'283)},
        embedding_norm_(norm("model.embeddings.norm")),
        final_norm_(norm("model.final_norm")),
        dropout_("embedded", probability_field(json, "embedding_dropout")),
        pools_by_mean_(json.get<std::string>("classifier_pooling", "cls") == "mean") {
    if (!pools_by_mean_) require_value<std::string>(json, "classifier_pooling", "cls");
    ropes_ = {rope_of("full_attention", json.get("global_rope_theta", 160'000.0)),
              rope_of("sliding_attention", json.get("local_rope_theta", 10'000.0))};
    for (size_t index = 0; index < windowed_.size(); ++index) {
      TransformerConfig own = block_;
      if (index == 0) own.self_attention.norm.clear();
      if (windowed_[index]) own.window = size_field(json, "local_attention", 128) / 2 + 1;
      blocks_.emplace_back(layers(), own, fmt::format("model.layers.{}.", index));
    }
    layers().unneeded = {"decoder.", "classifier."};
  }

  std::vector<BlockCost> block_costs() const override { return costs_of(blocks_); }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Pass pass{compute, streams.front(), checkpointing.mlp_tile_tokens};
    const RotaryEmbedding global(pass, ropes_[0]);
    const RotaryEmbedding local(pass, ropes_[1]);
    BlockRunner run(checkpointing);
    Tensor x = dropout_(pass, embedding_norm_(pass, words_(compute, pass.tokens.ids)));
    for (size_t index = 0; const TransformerBlock& block : blocks_)
      x = block(run, x, {pass, pass, windowed_[index++] ? local : global});
    x = final_norm_(pass, x);
    return pools_by_mean_ ? row_means(pass, x) : x;
  }

 protected:
  SequenceHead declare_sequence_head(int64_t outputs) override {
    const int64_t width = block_.width;
    return [&dense = layers().head_linear("head.dense", width, width, json_.get("classifier_bias", false)),
            form = gelu_field(json_, "classifier_activation", "gelu"), head_norm = norm("head.norm"),
            dropout = DropoutSite("classifier", probability_field(json_, "classifier_dropout")),
            &classifier = layers().head_linear("classifier", outputs, width, true)](const Pass& pass,
                                                                                    const Tensor& states) {
      return classifier(pass, dropout(pass, head_norm(pass, gelu(pass, dense(pass, states), form))));
    };
  }

 private:
  LayerNorm norm(const std::string& module) {
    return layers().layer_norm(module, block_.width, block_.norm_epsilon, block_.norm_has_bias);
  }

  RopeSettings rope_of(const std::string& layer_type, double theta) const {
    return rope_settings(rope_of_layer_type(json_, layer_type, theta, /*is_scaled=*/true), block_.heads.size,
                         traits().max_positions);
  }

  JsonFields json_;
  TransformerConfig block_;
  std::vector<bool> windowed_;
  Embedding words_;
  LayerNorm embedding_norm_;
  LayerNorm final_norm_;
  DropoutSite dropout_;
  bool pools_by_mean_;
  std::array<RopeSettings, 2> ropes_;  // without a window, and with one
  std::vector<TransformerBlock> blocks_;
};

}  // namespace

std::unique_ptr<Model> declare_modernbert(const JsonFields& json) {
  return std::make_unique<ModernBert>(json);
}

}  // namespace ringtune
