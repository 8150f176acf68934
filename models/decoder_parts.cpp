#include "models/decoder_parts.h"

namespace ringtune {
namespace {

const Linear& declare_qkv(Layers& layers, const std::string& module, const RotaryAttention::Config& config) {
  const HeadCounts& heads = config.attention.heads;
  Linear& qkv = layers.linear(
      module + ".",
      {{"q_proj", heads.query_width()}, {"k_proj", heads.key_width()}, {"v_proj", heads.key_width()}},
      config.width, config.qkv_bias);
  qkv.may_join_lora = config.input_has_room;
  return qkv;
}

const Linear& joining_lora(Linear& linear) {
  linear.may_join_lora = true;
  return linear;
}

}  // namespace

GatedMlp::GatedMlp(Layers& layers, const std::string& module, int64_t width, int64_t inner_width,
                   bool has_bias)
    : gate_up_proj_(joining_lora(layers.linear(
          module + ".", {{"gate_proj", inner_width}, {"up_proj", inner_width}}, width, has_bias))),
      down_proj_(joining_lora(layers.linear(module + ".", {{"down_proj", width}}, inner_width, has_bias))) {}

RotaryAttention::RotaryAttention(Layers& layers, const std::string& module, const Config& config)
    : attention_(module, config.attention),
      qkv_proj_(declare_qkv(layers, module, config)),
      o_proj_{layers.linear(module + ".", {{config.output_name, config.width}},
                            attention_.heads().query_width(), config.output_bias),
              {module + ".output", config.output_dropout}} {}

void RotaryAttention::add_head_norms(Layers& layers, const std::string& module, double epsilon) {
  head_norms_ = {layers.rms_norm(module + ".q_norm", attention_.heads().size, epsilon),
                 layers.rms_norm(module + ".k_norm", attention_.heads().size, epsilon)};
}

BlockCost RotaryAttention::cost(bool shares_input) const {
  const HeadCounts& heads = attention_.heads();
  const int64_t normed_heads = head_norms_ ? (heads.size + 2) * (heads.query + heads.key_value) : 0;
  // Besides what the linear layers keep, there are q/k/v and attention's output.
  const Cost own{.kept = heads.fused_width() + normed_heads + heads.query_width(),
                 .working = heads.query_width()};
  return {.width = qkv_proj_.inputs,
          .attention = own + qkv_proj_.cost(shares_input) + o_proj_.linear.cost(/*shares_input=*/true),
          .cached = 2 * heads.key_width(),
          .shape = attention_.shape()};
}

}  // namespace ringtune
