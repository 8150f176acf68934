// Mistral, Ministral, and Mixtral with its experts.
#include "models/families.h"
#include "models/llama.h"
#include "models/rope_settings.h"
#include "models/sparse_mlp.h"

namespace ringtune {
namespace {

struct MistralConfig : LlamaConfig {
  MistralConfig(const JsonFields& fields, std::string family)
      : LlamaConfig(
            with_defaults(
                fields,
                R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096})"),
            std::move(family)) {
    windows = read_windows([](int64_t /*block*/) { return true; });
  }
};

struct MixtralConfig final : MistralConfig {
  explicit MixtralConfig(const JsonFields& fields)
      : MistralConfig(
            with_defaults(fields, R"({"rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null,
                                                "num_local_experts": 8, "num_experts_per_tok": 2})"),
            "Mixtral") {
    require_value(json, "router_jitter_noise", 0.0);
    traits.router_aux_loss_coef = json.get("router_aux_loss_coef", 0.001);
  }

  std::unique_ptr<FeedForward> feed_forward(Layers& layers, int64_t block) const override {
    const SparseMlp::Config sparse{
        .experts = experts_config(*this, "intermediate_size", "num_local_experts", "num_experts_per_tok"),
        .stored_module = "block_sparse_moe",
        .stored_names = {"w1", "w3", "w2"}};
    return std::make_unique<SparseMlp>(layers, block_prefix(block), sparse);
  }
};

constexpr std::string_view kMinistral3 = R"({
  "max_position_embeddings": 262144, "head_dim": 128, "rms_norm_eps": 1e-5, "sliding_window": null, "pad_token_id": 11,
  "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
                      "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}})";

}  // namespace

std::unique_ptr<Model> declare_mistral(const JsonFields& json) {
  return declare_llama_like(MistralConfig(json, "Mistral"));
}

std::unique_ptr<Model> declare_ministral(const JsonFields& json) {
  return declare_llama_like(MistralConfig(json, "Ministral"));
}

std::unique_ptr<Model> declare_ministral3(const JsonFields& json) {
  MistralConfig config(with_defaults(json, kMinistral3), "Ministral3");
  config.ropes.front().query_growth = rope_fields(config.json).get("llama_4_scaling_beta", 0.0);
  return declare_llama_like(config);
}

std::unique_ptr<Model> declare_mixtral(const JsonFields& json) {
  return declare_llama_like(MixtralConfig(json));
}

}  // namespace ringtune
