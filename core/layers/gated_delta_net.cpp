#include "core/layers/gated_delta_net.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>

#include "core/layers/activation_checkpointing.h"
#include "core/layers/delta_rule.h"
#include "core/layers/kv_cache.h"

namespace ringtune {
namespace {

// The rows that lie `distance` before each of `rows`, or zeros where that is before its sequence.
Tensor earlier_rows(const Tensor& input, const Tensor& positions, const Tensor& rows, int64_t distance) {
  return input.index_select(0, rows.sub(distance).clamp_min_(0))
      .masked_fill_(positions.index_select(0, rows).lt(distance).unsqueeze(1), 0);
}

Tensor causal_conv(const Compute& compute, const Weight& weight, const Tensor& input,
                   const Tensor& positions) {
  const int64_t taps = weight.shape.back();
  const Tensor weights = weight.value.squeeze(1).t().to(input.scalar_type()).contiguous();
  const auto run = [=, &compute](const Tensor& from, bool is_transposed) {
    Tensor to = compute.empty(from.sizes());
    compute.device.run(CausalConv{compute.dtype, from.const_data_ptr(), weights.const_data_ptr(),
                                  positions.const_data_ptr<int64_t>(), to.data_ptr(), from.size(0),
                                  from.size(1), static_cast<int>(taps), is_transposed});
    return to;
  };
  const Tensor values = detached(input);
  return with_backward(
      {input}, {run(values, false)}, weight.trained != nullptr, [=, &weight](const Tensors& gradients) {
        for (int64_t distance = 0; weight.trained != nullptr && distance < taps; ++distance) {
          const Tensor earlier =
              earlier_rows(values, positions, at::arange(values.size(0), positions.options()), distance);
          weight.gradient()
              .select(2, taps - 1 - distance)
              .add_(earlier.to(at::kFloat).mul_(gradients[0]).sum(0).unsqueeze(1));
        }
        return Tensors{run(gradients[0], true)};
      })[0];
}

// The convolution's result, and while generating, each sequence's last inputs as [sequences, taps, width].
std::pair<Tensor, Tensor> convolve(const GatedDeltaNet& layer, const Compute& compute, const Tensor& qkv,
                                   const PackedSequences& sequences) {
  const CacheAccess& access = sequences.cached;
  const int64_t taps = layer.conv1d.shape.back();
  if (access.old_states.defined()) {
    const Tensor before = access.states->of(layer.module).keys.index_select(0, access.old_states);
    const Tensor window = at::cat({before.slice(1, 1), qkv.unsqueeze(1)}, 1);
    return {window.mul(layer.conv1d.tracked().squeeze(1).t()).sum(1).to(qkv.scalar_type()), window};
  }
  const Tensor convolved = causal_conv(compute, layer.conv1d, qkv, sequences.positions);
  if (access.states == nullptr) return {convolved, Tensor()};
  const Tensor last_tokens = sequences.offsets.device.slice(0, 1).sub(1);
  Tensors last;
  for (int64_t distance = taps - 1; distance >= 0; --distance)
    last.push_back(earlier_rows(qkv, sequences.positions, last_tokens, distance).unsqueeze(1));
  return {convolved, at::cat(last, 1)};
}

Tensor mix(const GatedDeltaNet& layer, const Pass& pass, const Tensors& inputs,
           const PackedSequences& sequences) {
  const auto& [gate, qkv, rates] = std::tie(inputs[0], inputs[1], inputs[2]);
  const CacheAccess& access = sequences.cached;
  const auto [convolved, last_inputs] = convolve(layer, pass.compute, qkv, sequences);
  const Tensors b_and_a = rates.to(at::kFloat).chunk(2, 1);
  DeltaRuleInputs rule{
      .heads = layer.heads,
      .qkv = at::silu(convolved),
      .beta = b_and_a[0].sigmoid(),
      .log_decay =
          at::softplus(b_and_a[1].add(layer.dt_bias.tracked())).mul(layer.a_log.tracked().exp().neg())};
  if (access.old_states.defined())
    rule.states = access.states->of(layer.module).values.index_select(0, access.old_states);

  const DeltaRuleResult result =
      gated_delta_rule(pass.compute.device, rule, sequences.offsets.host, access.states != nullptr);
  if (access.states != nullptr)
    access.states->store(layer.module, access.new_states, {last_inputs, result.states});
  return layer.norm(pass, result.output.view({-1, layer.heads.value_size})).view_as(gate).mul(at::silu(gate));
}

}  // namespace

Tensor GatedDeltaNet::operator()(const Pass& pass, const Tensor& qkv, const Tensor& gate,
                                 const Tensor& rates) const {
  const PackedSequences& all = pass.tokens;
  const auto work = [this, &all](const Pass& tile, const Tensors& inputs) {
    return mix(*this, tile, inputs, all);
  };
  if (all.cached.states != nullptr) return work(pass, {gate, qkv, rates});
  return recomputed_in_tiles(pass, {gate, qkv, rates}, gate.size(0), work);
}

BlockCost GatedDeltaNet::cost() const {
  const int64_t inputs = heads.fused_width() + heads.value_width() + 2 * heads.values;
  return {.attention = {.kept = inputs, .working = 3 * inputs, .working_bytes = delta_rule_bytes(heads)},
          .state_bytes = 4 * (heads.state_floats() + conv1d.elements())};
}

}  // namespace ringtune
