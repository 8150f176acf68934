// Qwen2, Qwen3, and Qwen3 with experts.
#include "models/families.h"
#include "models/llama.h"
#include "models/sparse_mlp.h"

namespace ringtune {
namespace {

struct Qwen2Config : LlamaConfig {
  Qwen2Config(const JsonFields& fields, std::string family)
      : LlamaConfig(
            with_defaults(
                fields,
                R"({"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096})"),
            std::move(family)) {
    attention.qkv_bias = true;
    if (json.get("use_sliding_window", false))
      windows =
          read_windows([this](int64_t block) { return block >= json.get<int64_t>("max_window_layers", 28); });
  }
};

struct Qwen3Config : Qwen2Config {
  Qwen3Config(const JsonFields& fields, std::string family) : Qwen2Config(fields, std::move(family)) {
    attention.qkv_bias = attention.output_bias = json.get("attention_bias", false);
    attention.head_norm = norm;
  }
};

struct Qwen3MoeConfig final : Qwen3Config {
  explicit Qwen3MoeConfig(const JsonFields& fields)
      : Qwen3Config(
            with_defaults(fields, R"({"num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8,
                                              "moe_intermediate_size": 768})"),
            "Qwen3Moe") {
    // A window is for all blocks here, whatever max_window_layers says.
    if (json.get("use_sliding_window", false)) windows = read_windows([](int64_t /*block*/) { return true; });
    traits.router_aux_loss_coef = json.get("router_aux_loss_coef", 0.001);
  }

  std::unique_ptr<FeedForward> feed_forward(Layers& layers, int64_t block) const override {
    if (std::ranges::count(json.json().value("mlp_only_layers", Json()), Json(block)) > 0 ||
        (block + 1) % size_field(json, "decoder_sparse_step", 1) != 0)
      return LlamaConfig::feed_forward(layers, block);
    const char* count = json.has("num_local_experts") ? "num_local_experts" : "num_experts";
    const SparseMlp::Config sparse{
        experts_config(*this, "moe_intermediate_size", count, "num_experts_per_tok"),
        json.get("norm_topk_prob", false)};
    return std::make_unique<SparseMlp>(layers, block_prefix(block), sparse);
  }
};

}  // namespace

std::unique_ptr<Model> declare_qwen2(const JsonFields& json) {
  return declare_llama_like(Qwen2Config(json, "Qwen2"));
}

std::unique_ptr<Model> declare_qwen3(const JsonFields& json) {
  return declare_llama_like(Qwen3Config(with_defaults(json, R"({"head_dim": 128})"), "Qwen3"));
}

std::unique_ptr<Model> declare_qwen3_moe(const JsonFields& json) {
  return declare_llama_like(Qwen3MoeConfig(json));
}

}  // namespace ringtune
