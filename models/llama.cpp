// Llama and its variants: Mistral, Qwen2 and Qwen3.
#include "models/config_fields.h"
#include "models/decoder.h"
#include "models/decoder_parts.h"
#include "models/families.h"

namespace ringtune {
namespace {

struct Config : DecoderConfig {
  Config(const JsonFields& json, const Defaults& defaults)
      : DecoderConfig(json, defaults),
        norm_epsilon(positive_field(json, "rms_norm_eps", 1e-6)),
        windows(blocks) {
    require_value<std::string>(json, "hidden_act", "silu");
  }

  // Each block from `first` on gets the sliding window, unless layer_types says which do.
  void read_windows(const JsonFields& json, int64_t first) {
    // An absent sliding_window has its default. Null turns it off.
    if (json.json().contains("sliding_window") && !json.has("sliding_window")) return;
    const int64_t window = size_field(json, "sliding_window", 4096);
    const Json types = json.json().value("layer_types", Json());
    if (!types.is_null() && (!types.is_array() || std::ssize(types) != blocks))
      json.reject_value("layer_types", "a list with an entry for each layer");

    for (int64_t index = 0; index < blocks; ++index) {
      const bool slides = types.is_null() ? index >= first : types[index] == "sliding_attention";
      if (!slides && !types.is_null() && types[index] != "full_attention")
        json.reject_value("layer_types", "full_attention or sliding_attention for each layer");
      windows[index] = slides ? window : 0;
    }
  }

  void read_qwen_windows(const JsonFields& json) {
    if (json.get("use_sliding_window", false)) read_windows(json, json.get<int64_t>("max_window_layers", 28));
  }

  RotaryAttention::Config attention_of(int64_t block) const {
    return {.width = width,
            .attention = {AttentionSpec::Kind::kCausal, heads, attention_dropout, windows[block]},
            .qkv_bias = qkv_bias,
            .output_bias = output_bias,
            .input_has_room = true};
  }

  double norm_epsilon;
  std::vector<int64_t> windows;  // by block; 0 for none
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool norms_heads = false;
};

// h = x + attention(norm(x)), and then h + mlp(norm(h)).
class Block {
 public:
  Block(Layers& layers, const Config& config, int64_t index, const std::string& prefix)
      : input_layernorm_(layers.rms_norm(prefix + "input_layernorm", config.width, config.norm_epsilon)),
        self_attn_(layers, prefix + "self_attn", config.attention_of(index)),
        post_attention_layernorm_(
            layers.rms_norm(prefix + "post_attention_layernorm", config.width, config.norm_epsilon)),
        mlp_(layers, prefix + "mlp", config.width, config.mlp_width, config.mlp_bias) {
    if (config.norms_heads) self_attn_.add_head_norms(layers, prefix + "self_attn", config.norm_epsilon);
  }

  Tensor operator()(const Pass& pass, const RotaryEmbedding& rotation, const Tensor& x) const {
    return in_tiles(pass, {attend(pass, rotation, x)},
                    [this](const Pass& tile, const Tensors& h) { return feed_forward(tile, h[0]); });
  }

  BlockCost cost() const {
    BlockCost cost = self_attn_.cost();
    const Cost norm{.kept = cost.width};
    cost.attention = norm + cost.attention;
    cost.mlp = norm + mlp_.cost();
    cost.mlp_inputs = cost.width;
    return cost;
  }

 private:
  Tensor attend(const Pass& pass, const RotaryEmbedding& rotation, const Tensor& x) const {
    const auto [normed, residual] = input_layernorm_.fork(pass, x, self_attn_.input_room());
    return self_attn_(pass, rotation, normed, residual);
  }

  Tensor feed_forward(const Pass& pass, const Tensor& h) const {
    const auto [normed, residual] = post_attention_layernorm_.fork(pass, h, mlp_.input_room());
    return mlp_(pass, normed, residual);
  }

  RmsNorm input_layernorm_;
  RotaryAttention self_attn_;
  RmsNorm post_attention_layernorm_;
  GatedMlp mlp_;
};

class Llama final : public Decoder {
 public:
  explicit Llama(const Config& config)
      : Decoder(config, /*lm_head_has_bias=*/false),
        rope_(config.rope),
        norm_(layers().rms_norm("model.norm", config.width, config.norm_epsilon)) {
    for (int64_t index = 0; index < config.blocks; ++index) {
      blocks_.emplace_back(layers(), config, index, fmt::format("model.layers.{}.", index));
    }
  }

  std::vector<BlockCost> block_costs() const override { return costs_of(blocks_); }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Pass pass{compute, streams.front(), checkpointing.mlp_tile_tokens};
    return norm_(pass, through_blocks(pass, checkpointing, rope_, blocks_, embed_tokens(pass)));
  }

 private:
  RopeSettings rope_;
  std::vector<Block> blocks_;
  RmsNorm norm_;
};

}  // namespace

std::unique_ptr<Model> declare_llama(const JsonFields& json) {
  Config config(json, {.family = "Llama"});
  config.qkv_bias = config.output_bias = json.get("attention_bias", false);
  config.mlp_bias = json.get("mlp_bias", false);
  return std::make_unique<Llama>(config);
}

std::unique_ptr<Model> declare_mistral(const JsonFields& json) {
  Config config(json, {.family = "Mistral", .max_positions = 131'072, .key_value_heads = 8});
  config.read_windows(json, 0);
  return std::make_unique<Llama>(config);
}

std::unique_ptr<Model> declare_qwen2(const JsonFields& json) {
  Config config(json, {.family = "Qwen2", .max_positions = 32'768, .key_value_heads = 32});
  config.qkv_bias = true;
  config.read_qwen_windows(json);
  return std::make_unique<Llama>(config);
}

std::unique_ptr<Model> declare_qwen3(const JsonFields& json) {
  Config config(json, {.family = "Qwen3", .max_positions = 32'768, .key_value_heads = 32, .head_size = 128});
  config.qkv_bias = config.output_bias = json.get("attention_bias", false);
  config.norms_heads = true;
  config.read_qwen_windows(json);
  return std::make_unique<Llama>(config);
}

}  // namespace ringtune
