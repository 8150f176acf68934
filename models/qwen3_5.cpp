// Qwen3.5, dense or with experts. Most blocks have a Gated DeltaNet in place of attention.
#include "core/layers/gated_delta_net.h"
#include "models/families.h"
#include "models/llama.h"
#include "models/sparse_mlp.h"

namespace ringtune {
namespace {

class LinearAttention final : public TokenMixer {
 public:
  LinearAttention(Layers& layers, const std::string& module, const LlamaConfig& config,
                  const DeltaHeads& heads)
      : in_proj_qkv_(joining_lora(
            layers.linear(module, {{".in_proj_qkv", heads.fused_width()}}, config.width, false))),
        in_proj_z_(layers.linear(module, {{".in_proj_z", heads.value_width()}}, config.width, false)),
        in_proj_ba_(layers.linear(module, {{".in_proj_b", heads.values}, {".in_proj_a", heads.values}},
                                  config.width, false)),
        net_{module,
             heads,
             layers.weight(
                 {module + ".conv1d.weight",
                  {heads.fused_width(), 1, size_field(config.json, "linear_conv_kernel_dim", 4, 64)}}),
             layers.weight({module + ".A_log", {heads.values}, Weight::Start::kZero}),
             layers.weight({module + ".dt_bias", {heads.values}, Weight::Start::kOne}),
             layers.rms_norm(module + ".norm", heads.value_size, config.norm.epsilon)},
        out_proj_(layers.linear(module, {{".out_proj", config.width}}, heads.value_width(), false)) {}

  Tensor operator()(const Pass& pass, const Rotations& /*rotations*/, const Tensor& x,
                    const Tensor& residual) const override {
    return out_proj_(pass, net_(pass, in_proj_qkv_(pass, x), in_proj_z_(pass, x), in_proj_ba_(pass, x)),
                     residual);
  }
  int64_t input_room() const override { return in_proj_qkv_.input_room(); }

  BlockCost cost() const override {
    BlockCost cost = net_.cost();
    cost.width = in_proj_qkv_.inputs;
    cost.attention = cost.attention + in_proj_qkv_.cost() + in_proj_z_.cost(/*shares_input=*/true) +
                     in_proj_ba_.cost(/*shares_input=*/true) + out_proj_.cost();
    return cost;
  }

 private:
  const Linear& in_proj_qkv_;
  const Linear& in_proj_z_;
  const Linear& in_proj_ba_;
  GatedDeltaNet net_;
  const Linear& out_proj_;
};

struct Qwen35Config : LlamaConfig {
  Qwen35Config(const JsonFields& fields, std::string family)
      : LlamaConfig(
            with_defaults(
                fields, R"({"vocab_size": 248320, "max_position_embeddings": 32768, "num_attention_heads": 16,
                                              "num_key_value_heads": 4, "head_dim": 256})"),
            std::move(family), /*default_rotary_share=*/0.25),
        linear_heads{size_field(json, "linear_num_key_heads", 16, 4096),
                     size_field(json, "linear_key_head_dim", 128, 4096),
                     size_field(json, "linear_num_value_heads", 32, 4096),
                     size_field(json, "linear_value_head_dim", 128, 4096)},
        is_linear(blocks_of_type("linear_attention", [this](int64_t block) {
          return (block + 1) % size_field(json, "full_attention_interval", 4) != 0;
        })) {
    if (linear_heads.values % linear_heads.keys != 0)
      json.reject_value("linear_num_key_heads", "a divisor of linear_num_value_heads");
    traits.head_infix = "Text";
    traits.overflows_float16 = true;
    traits.is_recurrent = true;
    norm.gain_offset = 1;
    attention.head_norm = norm;
    attention.is_gated = true;
    attention.qkv_bias = attention.output_bias = json.get("attention_bias", false);
  }

  std::unique_ptr<TokenMixer> mixer(Layers& layers, int64_t block) const override {
    if (!is_linear[block]) return LlamaConfig::mixer(layers, block);
    return std::make_unique<LinearAttention>(layers, block_prefix(block) + "linear_attn", *this,
                                             linear_heads);
  }

  DeltaHeads linear_heads;
  std::vector<bool> is_linear;
};

struct Qwen35MoeConfig final : Qwen35Config {
  explicit Qwen35MoeConfig(const JsonFields& fields)
      : Qwen35Config(
            with_defaults(fields, R"({"num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8,
                                               "moe_intermediate_size": 512})"),
            "Qwen3_5Moe") {
    traits.has_sequence_class = false;
    traits.router_aux_loss_coef = json.get("router_aux_loss_coef", 0.001);
  }

  std::unique_ptr<FeedForward> feed_forward(Layers& layers, int64_t block) const override {
    const SparseMlp::Config sparse{
        .experts = experts_config(*this, "moe_intermediate_size", "num_experts", "num_experts_per_tok"),
        .shared_width = size_field(json, "shared_expert_intermediate_size", 512),
        .lora_takes_stored_names = false};
    return std::make_unique<SparseMlp>(layers, block_prefix(block), sparse);
  }
};

}  // namespace

std::unique_ptr<Model> declare_qwen3_5(const JsonFields& json) {
  return declare_llama_like(Qwen35Config(json, "Qwen3_5"));
}

std::unique_ptr<Model> declare_qwen3_5_moe(const JsonFields& json) {
  return declare_llama_like(Qwen35MoeConfig(json));
}

}  // namespace ringtune
