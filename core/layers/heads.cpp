#include "core/layers/heads.h"

#include "core/layers/column_sums.h"

namespace ringtune {
namespace {

RopeHeads plain_heads(const Tensor& fused, const HeadCounts& counts) {
  return {.dtype = dtype_of(fused),
          .tokens = fused.size(0),
          .query_heads = static_cast<int>(counts.query),
          .key_heads = static_cast<int>(counts.key_value),
          .head_size = static_cast<int>(counts.size)};
}

// The queries and keys come from `rotated`, and the values from `fused`. Both are [tokens, heads * size].
Tensors views_of(const Tensor& rotated, const Tensor& fused, const HeadCounts& counts) {
  const auto heads = [&](const Tensor& all, int64_t first, int64_t count) {
    return all.view({all.size(0), -1, counts.size}).narrow(1, first, count);
  };
  return {heads(rotated, 0, counts.query), heads(rotated, counts.query, counts.key_value),
          heads(fused, counts.query + counts.key_value, counts.key_value)};
}

// Attention's backward pass was the last to need the product, so its memory takes the gradient.
Tensors join_gradients(Device& device, const RopeHeads& heads, const Tensor& fused, const Tensors& gradients,
                       bool leaves_gain_terms) {
  device.run(RopeBackward{.heads = heads,
                          .fused = fused.data_ptr(),
                          .grad_query = address_of(gradients[0]),
                          .grad_key = address_of(gradients[1]),
                          .grad_value = address_of(gradients[2]),
                          .leaves_gain_terms = leaves_gain_terms});
  return {fused};
}

// [tokens or 1, rotary_size / 2]. A sequence's own length decides, so that its neighbours do not.
Tensor frequencies_of(const Pass& pass, const RopeSettings& settings) {
  Device& device = pass.compute.device;
  const PackedSequences& tokens = pass.tokens;
  Tensor usual = device.upload<float>(settings.inverse_frequencies);
  if (settings.long_inverse_frequencies.empty()) return usual;
  std::vector<uint8_t> is_long;
  for (size_t i = 0; i < tokens.whole_lengths.size(); ++i)
    is_long.resize(tokens.offsets.host[i + 1], tokens.whole_lengths[i] > settings.original_positions ? 1 : 0);
  return device.upload<float>(settings.long_inverse_frequencies)
      .where(device.upload<uint8_t>(is_long).ne(0).unsqueeze(1), usual);
}

}  // namespace

Heads split_heads(const Pass& pass, const Tensor& fused, const HeadCounts& counts) {
  Device& device = pass.compute.device;
  const Tensor values = detached(fused);
  const Tensors heads =
      with_backward({fused}, views_of(values, values, counts), /*has_parameters=*/false,
                    [=, &device](const Tensors& gradients) {
                      return join_gradients(device, plain_heads(values, counts), values, gradients,
                                            /*leaves_gain_terms=*/false);
                    });
  return {heads[0], heads[1], heads[2]};
}

RotaryEmbedding::RotaryEmbedding(const Pass& pass, const RopeSettings& settings) {
  const Tensor positions = pass.tokens.positions.to(at::kFloat).unsqueeze(1);
  if (settings.query_growth != 0 &&
      std::ranges::max(pass.tokens.whole_lengths) > settings.original_positions) {
    query_scales =
        positions.floor_divide(settings.original_positions).log1p_().mul_(settings.query_growth).add_(1);
    query_scales = query_scales.unsqueeze(2).to(scalar_type_of(pass.compute.dtype));
  }
  const Tensor angles = positions.mul(frequencies_of(pass, settings));
  cos = angles.cos();
  sin = angles.sin();
  if (settings.amplitude == 1) return;
  cos.mul_(settings.amplitude);
  sin.mul_(settings.amplitude);
}

Heads split_and_rotate(const Pass& pass, const Tensor& qkv, const HeadCounts& counts,
                       const RotaryEmbedding& rotation, const std::optional<HeadNorms>& norms) {
  Device& device = pass.compute.device;
  const Tensor values = detached(qkv);
  RopeHeads layout = plain_heads(values, counts);
  layout.cos = rotation.cos.const_data_ptr<float>();
  layout.sin = rotation.sin.const_data_ptr<float>();
  layout.rotary_size = static_cast<int>(2 * rotation.cos.size(1));

  // The norms' backward pass reads their input, so only without them does the rotation work in place.
  Tensor rotated = values;
  Tensor inverse_rms;
  Tensors grad_gains(2);
  if (norms) {
    rotated = pass.compute.empty({values.size(0), counts.query_width() + counts.key_width()});
    inverse_rms = device.empty({values.size(0), layout.rotated_heads()}, at::kFloat);
    if (counts.query > 0) grad_gains[0] = norms->query.gain->gradient();
    if (counts.key_value > 0) grad_gains[1] = norms->key.gain->gradient();
    layout.gain_offset = norms->query.gain_offset;
    layout.query_gain = norms->query.gain->value.const_data_ptr();
    layout.key_gain = norms->key.gain->value.const_data_ptr();
    layout.inverse_rms = inverse_rms.data_ptr<float>();
    layout.epsilon = static_cast<float>(norms->query.epsilon);
  }
  device.run(RopeForward{layout, values.const_data_ptr(), rotated.data_ptr(), rotated.size(1)});

  const bool trains_gains = grad_gains[0].defined() || grad_gains[1].defined();
  // The layout points into the tensors that are `held`.
  const auto backward = [=, &device,
                         held = Tensors{rotation.cos, rotation.sin, inverse_rms}](const Tensors& gradients) {
    Tensors joined = join_gradients(device, layout, values, gradients, trains_gains);
    for (size_t i = 0; i < grad_gains.size(); ++i) add_bias_gradient(device, grad_gains[i], gradients[i]);
    return joined;
  };
  const Tensors heads = with_backward({qkv}, views_of(rotated, values, counts), trains_gains, backward);
  return {rotation.query_scales.defined() ? heads[0].mul(rotation.query_scales) : heads[0], heads[1],
          heads[2]};
}

}  // namespace ringtune
