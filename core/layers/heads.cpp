#include "core/layers/heads.h"

namespace ringtune {
namespace {

Rope rope_between(const Tensor& input, const Tensor& output, const RotaryEmbedding& rotation, bool inverse) {
  return {.dtype = dtype_of(input),
          .input = input.const_data_ptr(),
          .output = output.data_ptr(),
          .cos = rotation.cos.const_data_ptr<float>(),
          .sin = rotation.sin.const_data_ptr<float>(),
          .input_stride = input.stride(0),
          .output_stride = output.stride(0),
          .tokens = input.size(0),
          .heads = input.size(1),
          .head_size = input.size(2),
          .rotary_size = 2 * rotation.cos.size(1),
          .inverse = inverse};
}

Tensor all_heads(const Tensor& qkv, const HeadCounts& counts) {
  return qkv.view({qkv.size(0), -1, counts.size});
}

Tensors views_of(const Tensor& qkv, const HeadCounts& counts) {
  return all_heads(qkv, counts).split_with_sizes({counts.query, counts.key_value, counts.key_value}, 1);
}

}  // namespace

Heads split_heads(const Tensor& fused, const HeadCounts& counts) {
  const Tensor values = detached(fused);
  const Tensors heads = with_backward({fused}, views_of(values, counts), /*has_parameters=*/false,
                                      [=](const Tensors& gradients) {
                                        const Tensors parts = views_of(values, counts);
                                        for (size_t i = counts.query > 0 ? 0 : 1; i < parts.size(); ++i)
                                          parts[i].copy_(gradients[i]);
                                        return Tensors{values};
                                      });
  return {heads[0], heads[1], heads[2]};
}

RotaryEmbedding::RotaryEmbedding(const Pass& pass, const RopeSettings& settings) {
  const Tensor angles = pass.tokens.positions.to(at::kFloat)
                            .outer(pass.compute.device.upload<float>(settings.inverse_frequencies));
  cos = angles.cos();
  sin = angles.sin();
  if (settings.amplitude == 1) return;
  cos.mul_(settings.amplitude);
  sin.mul_(settings.amplitude);
}

Tensor rotate(const Pass& pass, const Tensor& heads, const RotaryEmbedding& rotation) {
  const Tensor values = detached(heads);
  pass.compute.device.run(rope_between(values, values, rotation, /*inverse=*/false));
  return with_backward({heads}, {values}, /*has_parameters=*/false, [=](const Tensors& gradients) {
    pass.compute.device.run(rope_between(gradients[0], values, rotation, /*inverse=*/true));
    return Tensors{values};
  })[0];
}

Heads split_and_rotate(const Pass& pass, const Tensor& qkv, const HeadCounts& counts,
                       const RotaryEmbedding& rotation) {
  const Tensor values = detached(qkv);
  const Tensor queries_and_keys = all_heads(values, counts).narrow(1, 0, counts.query + counts.key_value);
  pass.compute.device.run(rope_between(queries_and_keys, queries_and_keys, rotation, /*inverse=*/false));

  const Tensors heads =
      with_backward({qkv}, views_of(values, counts), /*has_parameters=*/false, [=](const Tensors& gradients) {
        // Attention's backward pass was the last to need the product, so its memory takes the gradient.
        const Tensors parts = views_of(values, counts);
        pass.compute.device.run(rope_between(gradients[0], parts[0], rotation, /*inverse=*/true));
        pass.compute.device.run(rope_between(gradients[1], parts[1], rotation, /*inverse=*/true));
        parts[2].copy_(gradients[2]);
        return Tensors{values};
      });
  return {heads[0], heads[1], heads[2]};
}

}  // namespace ringtune
