#include "models/decoder_parts.h"

#include <ATen/ops/cat.h>

namespace ringtune {
namespace {

const Linear& declare_qkv(Layers& layers, const std::string& module, const RotaryAttention::Config& config) {
  const HeadCounts& heads = config.attention.heads;
  std::vector<Projection> projections{{"q_proj", heads.query_width() * (config.is_gated ? 2 : 1)},
                                      {"k_proj", heads.key_width()},
                                      {"v_proj", heads.key_width()}};
  if (config.is_fused) projections = {{"qkv_proj", heads.fused_width()}};
  Linear& qkv = layers.linear(module + ".", projections, config.width, config.qkv_bias);
  qkv.may_join_lora = config.input_has_room;
  return qkv;
}

const Linear& declare_gate_up(Layers& layers, const std::string& module, const GatedMlp::Config& config) {
  std::vector<Projection> projections{{"gate_proj", config.inner_width}, {"up_proj", config.inner_width}};
  if (config.is_fused) projections = {{"gate_up_proj", 2 * config.inner_width}};
  return joining_lora(layers.linear(module + ".", projections, config.width, config.has_bias));
}

// Takes the gates out of a fused product, and returns their sigmoids.
Tensor take_gates(Tensor& fused, const HeadCounts& heads) {
  const Tensors parts = fused.split_with_sizes({2 * heads.query_width(), 2 * heads.key_width()}, 1);
  const Tensors query_and_gate = parts[0].unflatten(1, {heads.query, 2, heads.size}).unbind(2);
  fused = at::cat({query_and_gate[0], parts[1].unflatten(1, {-1, heads.size})}, 1).flatten(1);
  return query_and_gate[1].sigmoid().flatten(1);
}

}  // namespace

GatedMlp::GatedMlp(Layers& layers, const std::string& module, const Config& config)
    : activation_(config.activation),
      gate_up_proj_(declare_gate_up(layers, module, config)),
      down_proj_{joining_lora(layers.linear(module + ".", {{"down_proj", config.width}}, config.inner_width,
                                            config.has_bias)),
                 {module + ".output", config.output_dropout}} {}

RotaryAttention::RotaryAttention(Layers& layers, const std::string& module, const Config& config)
    : config_(config),
      attention_(module, config.attention),
      qkv_proj_(declare_qkv(layers, module, config)),
      o_proj_{layers.linear(module + ".", {{config.output_name, config.width}},
                            attention_.heads().query_width(), config.output_bias),
              {module + ".output", config.output_dropout}} {
  if (!config.head_norm) return;
  const auto declare = [&, like = *config.head_norm](const char* name) {
    return layers.rms_norm(module + name, attention_.heads().size, like.epsilon, like.gain_offset);
  };
  head_norms_ = {declare(".q_norm"), declare(".k_norm")};
}

Tensor RotaryAttention::operator()(const Pass& pass, const Rotations& rotations, const Tensor& x,
                                   const Tensor& residual) const {
  const HeadCounts& counts = attention_.heads();
  Tensor fused = qkv_proj_(pass, x);
  const Tensor gates = config_.is_gated ? take_gates(fused, counts) : Tensor();
  const Heads heads = config_.rope
                          ? split_and_rotate(pass, fused, counts, rotations[*config_.rope], head_norms_)
                          : split_heads(pass, fused, counts);
  const Tensor mixed = attention_(pass, heads, pass.tokens);
  return o_proj_(pass, config_.is_gated ? mixed.mul(gates) : mixed, residual);
}

BlockCost RotaryAttention::cost() const {
  const HeadCounts& heads = attention_.heads();
  const int64_t normed_heads = head_norms_ ? (heads.size + 2) * (heads.query + heads.key_value) : 0;
  const int64_t gates = config_.is_gated ? heads.query_width() : 0;
  // Besides what the linear layers keep, there are q/k/v and attention's output.
  const Cost own{.kept = heads.fused_width() + normed_heads + heads.query_width() + gates,
                 .working = heads.query_width() + 2 * gates};
  return {.width = qkv_proj_.inputs,
          .attention = own + qkv_proj_.cost(config_.input_is_kept) +
                       o_proj_.linear.cost(/*shares_input=*/!config_.is_gated),
          .cached = 2 * heads.key_width(),
          .shape = attention_.shape()};
}

}  // namespace ringtune
