#include "models/transformer_block.h"

#include "core/layers/activations.h"

namespace ringtune {
namespace {

using Kind = AttentionSpec::Kind;
using Norm = TransformerConfig::Norm;

// Modules that have equal shares of the outputs.
Linear& declare_side_by_side(Layers& layers, const std::string& prefix, std::span<const std::string> modules,
                             int64_t inputs, int64_t outputs, bool has_bias) {
  std::vector<Projection> projections;
  for (const std::string& module : modules) projections.push_back({module, outputs / std::ssize(modules)});
  return layers.linear(prefix, projections, inputs, has_bias);
}

AttentionSpec spec_of(const TransformerConfig& config, Kind kind) {
  AttentionSpec spec{kind, config.heads, config.attention_dropout, config.window};
  if (config.has_position_bias) spec.scale = 1;
  spec.has_bias = config.has_position_bias && kind != Kind::kCross;
  return spec;
}

}  // namespace

ResidualConnection::ResidualConnection(Layers& layers, const TransformerConfig& config,
                                       const std::string& prefix, const TransformerConfig::Part& part,
                                       int64_t inputs)
    : linear_(layers.linear(prefix, {{part.output, config.width}}, inputs,
                            &part == &config.mlp ? config.mlp_has_bias : config.attention_has_bias)),
      dropout_(prefix + part.output + ".output", part.dropout),
      norms_after_(config.norm == Norm::kLayerNormAfter) {
  linear_.keeps_precision = &part == &config.mlp && config.mlp_output_keeps_precision;
  if (part.norm.empty()) return;
  if (config.norm == Norm::kRmsNormBefore) {
    norm_.emplace<RmsNorm>(layers.rms_norm(prefix + part.norm, config.width, config.norm_epsilon));
  } else {
    norm_.emplace<LayerNorm>(
        layers.layer_norm(prefix + part.norm, config.width, config.norm_epsilon, config.norm_has_bias));
  }
}

NormFork ResidualConnection::enter(const Pass& pass, const Tensor& x) const {
  if (const auto* norm = std::get_if<RmsNorm>(&norm_)) return norm->fork(pass, x);
  const auto* norm = std::get_if<LayerNorm>(&norm_);
  return norm != nullptr && !norms_after_ ? norm->fork(pass, x) : NormFork{x, x};
}

Tensor ResidualConnection::leave(const Pass& pass, const Tensor& inner, const Tensor& residual) const {
  if (norms_after_) return std::get<LayerNorm>(norm_).of_sum(pass, residual, linear_(pass, inner), dropout_);
  return dropout_.is_active(pass) ? dropout_(pass, linear_(pass, inner), residual)
                                  : linear_(pass, inner, residual);
}

// The norm's input is kept, and has two gradients.
Cost ResidualConnection::cost(bool shares_input) const {
  Cost cost = linear_.cost(shares_input);
  cost.kept += linear_.outputs();
  cost.working += linear_.outputs();
  return cost;
}

TransformerBlock::TransformerBlock(Layers& layers, const TransformerConfig& config, const std::string& prefix)
    : qkv_(declare_side_by_side(layers, prefix, config.self_attention.inputs, config.width,
                                config.heads.fused_width(), config.attention_has_bias)),
      attention_(prefix + config.self_attention.name,
                 spec_of(config, config.cross_attention ? Kind::kCausal : Kind::kBidirectional)),
      around_attention_(layers, config, prefix, config.self_attention, config.heads.query_width()),
      mlp_input_(declare_side_by_side(layers, prefix, config.mlp.inputs, config.width,
                                      (config.is_gated ? 2 : 1) * config.mlp_width, config.mlp_has_bias)),
      activation_(config.activation),
      is_gated_(config.is_gated),
      activation_dropout_(prefix + "activation", config.activation_dropout),
      around_mlp_(layers, config, prefix, config.mlp, config.mlp_width) {
  if (!config.cross_attention) return;
  const TransformerConfig::Part& part = *config.cross_attention;
  const std::span modules(part.inputs);
  const int64_t inner = config.heads.query_width();
  cross_.emplace(CrossAttention{
      declare_side_by_side(layers, prefix, modules.first(1), config.width, inner, config.attention_has_bias),
      declare_side_by_side(layers, prefix, modules.last(2), config.width, 2 * inner,
                           config.attention_has_bias),
      {prefix + part.name, spec_of(config, Kind::kCross)},
      {layers, config, prefix, part, inner}});
}

Tensor TransformerBlock::attend_to_self(const Tensor& x, const BlockContext& context) const {
  const Pass& pass = context.pass;
  const auto [normed, residual] = around_attention_.enter(pass, x);
  const Tensor fused = qkv_(pass, normed);
  const Heads heads = context.rotation
                          ? split_and_rotate(pass, fused, attention_.heads(), *context.rotation, {})
                          : split_heads(pass, fused, attention_.heads());
  return around_attention_.leave(pass, attention_(pass, heads, pass.tokens, context.position_bias), residual);
}

Tensor TransformerBlock::attend_across(const CrossAttention& cross, const Tensor& x,
                                       const BlockContext& context) const {
  const auto& [pass, source, rotation, encoded, position_bias] = context;
  const HeadCounts keys{0, attention_.heads().key_value, attention_.heads().size};
  const auto [normed, residual] = cross.connection.enter(pass, x);
  Heads heads = encoded.defined() ? split_heads(source, cross.kv(source, encoded), keys) : Heads{};
  heads.query = cross.q(pass, normed).view({x.size(0), -1, keys.size});
  return cross.connection.leave(pass, cross.attention(pass, heads, source.tokens), residual);
}

Tensor TransformerBlock::activate(const Pass& pass, const Tensor& inner) const {
  if (!is_gated_) return gelu(pass, inner, activation_, activation_dropout_);
  if (activation_ == GeluForm::kTanh) return activation_dropout_(pass, glu(pass, inner, kGeGlu, /*room=*/0));
  const Tensors halves = inner.chunk(2, 1);
  return gelu(pass, halves[0].clone(at::MemoryFormat::Contiguous), activation_, activation_dropout_)
      .mul(halves[1]);
}

Tensor TransformerBlock::feed_forward(const Pass& pass, const Tensor& x) const {
  const auto [normed, residual] = around_mlp_.enter(pass, x);
  return around_mlp_.leave(pass, activate(pass, mlp_input_(pass, normed)), residual);
}

Tensor TransformerBlock::operator()(BlockRunner& run, const Tensor& x, const BlockContext& context) const {
  const BlockContext fixed{context.pass, context.source, context.rotation};
  return run({x, context.encoded, context.position_bias}, [this, fixed](const Tensors& inputs) {
    const BlockContext own{fixed.pass, fixed.source, fixed.rotation, inputs[1], inputs[2]};
    Tensor attended = attend_to_self(inputs[0], own);
    if (cross_) attended = attend_across(*cross_, attended, own);
    return in_tiles(own.pass, {attended},
                    [this](const Pass& tile, const Tensors& parts) { return feed_forward(tile, parts[0]); });
  });
}

BlockCost TransformerBlock::cost() const {
  const HeadCounts& heads = attention_.heads();
  // The unfused gate keeps a copy of its half, and its activation.
  const int64_t inner = mlp_input_.outputs() * (is_gated_ && activation_ != GeluForm::kTanh ? 2 : 1);
  BlockCost cost{.width = qkv_.inputs,
                 .attention = Cost{.kept = heads.fused_width() + heads.query_width()} + qkv_.cost() +
                              around_attention_.cost(/*shares_input=*/true),
                 .mlp = Cost{.kept = inner, .working = is_gated_ ? mlp_input_.outputs() : 0} +
                        mlp_input_.cost() + around_mlp_.cost(/*shares_input=*/false),
                 .mlp_inputs = qkv_.inputs,
                 .shape = attention_.shape()};
  if (!cross_) return cost;
  cost.stream = 1;
  cost.attention = cost.attention + Cost{.kept = 2 * heads.query_width()} + cross_->q.cost() +
                   cross_->connection.cost(/*shares_input=*/true);
  cost.source = Cost{.kept = cross_->kv.outputs()} + cross_->kv.cost(/*shares_input=*/true);
  cost.cached = cross_->kv.outputs();
  return cost;
}

SequenceHead TwoLayerHead::declare(Layers& layers, int64_t width, int64_t outputs) const {
  const std::string name = output.substr(0, output.find('.'));
  return [&first = layers.head_linear(dense, width, width, true),
          &second = layers.head_linear(output, outputs, width, true),
          of_input = DropoutSite(name + ".input", input_dropout),
          of_hidden = DropoutSite(name + ".hidden", hidden_dropout),
          activate = activation](const Pass& pass, const Tensor& states) {
    return second(pass, of_hidden(pass, (first(pass, of_input(pass, states)).*activate)()));
  };
}

Tensor positions_after_padding(const Pass& pass, int64_t padding_id) {
  const PackedSequences& tokens = pass.tokens;
  if (std::ranges::count(tokens.host_ids, padding_id) == 0) return tokens.positions.add(padding_id + 1);
  std::vector<int64_t> positions;
  for (size_t row = 0; row < tokens.whole_lengths.size(); ++row) {
    const int64_t end = tokens.offsets.host[row + 1];
    int64_t last = padding_id + tokens.whole_lengths[row] - (end - tokens.offsets.host[row]);
    while (std::ssize(positions) < end)
      positions.push_back(tokens.host_ids[positions.size()] == padding_id ? padding_id : ++last);
  }
  return pass.compute.device.upload<int64_t>(positions);
}

}  // namespace ringtune
