// Gemma 2 and Gemma 3.
#include "models/gemma.h"

#include "models/families.h"
#include "models/rope_settings.h"

namespace ringtune {
namespace {

constexpr std::string_view kGemma = R"({
  "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
  "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": true, "pad_token_id": 0, "sliding_window": 4096})";

float cap_field(const JsonFields& json, const std::string& key) {
  return json.has(key) ? static_cast<float>(positive_field(json, key)) : 0;
}

struct Gemma2Config : GemmaConfig {
  // Of every `period` blocks, the last has no window.
  Gemma2Config(const JsonFields& fields, std::string family, int64_t period)
      : GemmaConfig(fields, std::move(family), /*gain_offset=*/1),
        attention{width, {AttentionSpec::Kind::kCausal, heads, attention_dropout}} {
    windows = read_windows([&](int64_t block) { return (block + 1) % period != 0; });
    require_value(json, "use_bidirectional_attention", false);
    attention.attention.scale =
        static_cast<float>(1 / std::sqrt(positive_field(json, "query_pre_attn_scalar", 256)));
    attention.qkv_bias = attention.output_bias = json.get("attention_bias", false);
  }

  RotaryAttention::Config attention_of(int64_t block) const {
    RotaryAttention::Config own = attention;
    own.attention.window = windows[block];
    own.rope = windows[block] > 0 ? ropes.size() - 1 : 0;
    return own;
  }

  RotaryAttention::Config attention;
};

class Gemma2Block {
 public:
  Gemma2Block(Layers& layers, const Gemma2Config& config, int64_t index, const std::string& prefix)
      : around_attention_(layers, config, prefix + "input_layernorm", prefix + "post_attention_layernorm"),
        self_attn_(layers, prefix + "self_attn", config.attention_of(index)),
        around_mlp_(layers, config, prefix + "pre_feedforward_layernorm",
                    prefix + "post_feedforward_layernorm"),
        mlp_(layers, prefix + "mlp", config.mlp) {}

  Tensor operator()(const Pass& pass, const Rotations& rotations, const Tensor& x) const {
    const Tensor attended = around_attention_(pass, x, self_attn_.input_room(), [&](const Tensor& normed) {
      return self_attn_(pass, rotations, normed, {});
    });
    return in_tiles(pass, {attended}, [this](const Pass& tile, const Tensors& h) {
      return around_mlp_(tile, h[0], mlp_.input_room(),
                         [&](const Tensor& normed) { return mlp_(tile, normed, {}); });
    });
  }

  BlockCost cost() const {
    BlockCost cost = self_attn_.cost();
    cost.attention = around_attention_.cost() + cost.attention;
    cost.mlp = around_mlp_.cost() + mlp_.cost();
    cost.mlp_inputs = cost.width;
    return cost;
  }

 private:
  SandwichNorms around_attention_;
  RotaryAttention self_attn_;
  SandwichNorms around_mlp_;
  GatedMlp mlp_;
};

}  // namespace

GemmaConfig::GemmaConfig(const JsonFields& fields, std::string family, float gain_offset)
    : DecoderConfig(with_defaults(fields, kGemma), std::move(family)),
      mlp{width, size_field(json, "intermediate_size"), kGeGlu} {
  norm = {nullptr, positive_field(json, "rms_norm_eps", 1e-6), gain_offset};
  require_value<std::string>(json, "hidden_activation", "gelu_pytorch_tanh");
  embedding_scale = std::sqrt(width);
  traits.logit_cap = cap_field(json, "final_logit_softcapping");
  traits.overflows_float16 = true;
}

// Older configs keep the windowed layers' theta apart, and scale only the others.
JsonFields GemmaConfig::with_rope_of(const std::string& layer_type) const {
  const bool is_full = layer_type == "full_attention";
  const double theta = is_full ? json.get("rope_theta", 1e6) : json.get("rope_local_base_freq", 1e4);
  return rope_of_layer_type(json, layer_type, theta, /*is_scaled=*/is_full);
}

std::unique_ptr<Model> declare_gemma2(const JsonFields& json) {
  Gemma2Config config(with_defaults(json, R"({"vocab_size": 256000, "max_position_embeddings": 8192,
                                        "attn_logit_softcapping": 50, "final_logit_softcapping": 30})"),
                      "Gemma2", /*period=*/2);
  config.attention.attention.soft_cap = cap_field(config.json, "attn_logit_softcapping");
  config.add_rope(config.json, config.heads.size);
  return std::make_unique<PlainDecoder<Gemma2Block>>(config);
}

std::unique_ptr<Model> declare_gemma3(const JsonFields& json) {
  Gemma2Config config(with_defaults(json, R"({"vocab_size": 262208, "max_position_embeddings": 131072})"),
                      "Gemma3", size_field(json, "sliding_window_pattern", 6));
  config.traits.head_infix = "Text";
  config.attention.head_norm = config.norm;
  for (const char* type : {"full_attention", "sliding_attention"})
    config.add_rope(config.with_rope_of(type), config.heads.size);
  return std::make_unique<PlainDecoder<Gemma2Block>>(config);
}

}  // namespace ringtune
