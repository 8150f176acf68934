#include "core/layers/norms.h"

#include "core/layers/column_sums.h"

namespace ringtune {

NormFork RmsNorm::normalise(const Pass& pass, const Tensor& input, int64_t room,
                            const Tensor& residual) const {
  const Compute& compute = pass.compute;
  const Tensor values = detached(input);
  const int64_t rows = values.size(0);
  const int64_t width = values.size(1);
  const Tensor weight = gain != nullptr ? gain->value : compute.empty({width}).fill_(1);
  const Tensor grad_weight = gain != nullptr ? gain->gradient() : Tensor();
  const Tensor output = compute.empty_with_room(rows, width, room);
  const Tensor inverse_rms = compute.device.empty({rows}, at::kFloat);
  compute.device.run(RmsNormForward{.dtype = compute.dtype,
                                    .input = values.const_data_ptr(),
                                    .weight = weight.const_data_ptr(),
                                    .output = output.data_ptr(),
                                    .inverse_rms = inverse_rms.data_ptr<float>(),
                                    .rows = rows,
                                    .width = width,
                                    .epsilon = static_cast<float>(epsilon),
                                    .output_stride = width + room,
                                    .weight_offset = gain_offset,
                                    .residual = address_of(residual)});

  const auto backward = [=, this, &compute, has_residual = residual.defined()](const Tensors& gradients) {
    add_gain_gradient(compute.device, grad_weight, gradients[0], values, {}, inverse_rms);
    const Tensor grad_input = compute.empty(values.sizes());
    compute.device.run(RmsNormBackward{.dtype = compute.dtype,
                                       .input = values.const_data_ptr(),
                                       .weight = weight.const_data_ptr(),
                                       .inverse_rms = inverse_rms.const_data_ptr<float>(),
                                       .grad_output = gradients[0].const_data_ptr(),
                                       .grad_skip = address_of(gradients[1]),
                                       .grad_input = grad_input.data_ptr(),
                                       .rows = rows,
                                       .width = width,
                                       .weight_offset = gain_offset});
    return Tensors{grad_input, has_residual ? gradients[0] : Tensor()};
  };
  const Tensors outputs = with_backward({input, residual}, {output, values}, grad_weight.defined(), backward);
  return {outputs[0], outputs[1]};
}

NormFork LayerNorm::normalise(const Pass& pass, const Tensor& input, const Tensor& residual,
                              DropoutMask dropout) const {
  const Compute& compute = pass.compute;
  const Tensor sum = detached(input);
  const int64_t rows = sum.size(0);
  const int64_t width = sum.size(1);
  const Tensor output = compute.empty(sum.sizes());
  const Tensor mean = compute.device.empty({rows}, at::kFloat);
  const Tensor inverse_deviation = compute.device.empty({rows}, at::kFloat);
  const Tensor bias = bias_ != nullptr ? bias_->value : compute.empty({width}).zero_();
  compute.device.run(LayerNormForward{.dtype = compute.dtype,
                                      .input = sum.const_data_ptr(),
                                      .residual = address_of(residual),
                                      .dropout = dropout,
                                      .weight = gain_.value.const_data_ptr(),
                                      .bias = bias.const_data_ptr(),
                                      .sum = sum.data_ptr(),
                                      .output = output.data_ptr(),
                                      .mean = mean.data_ptr<float>(),
                                      .inverse_deviation = inverse_deviation.data_ptr<float>(),
                                      .rows = rows,
                                      .width = width,
                                      .epsilon = epsilon_});

  const auto backward = [=, this, &compute](const Tensors& gradients) {
    add_gain_gradient(compute.device, gain_.gradient(), gradients[0], sum, mean, inverse_deviation);
    if (bias_ != nullptr) add_bias_gradient(compute.device, bias_->gradient(), gradients[0]);
    const Tensor grad_sum = compute.empty(sum.sizes());
    const Tensor grad_dropped = dropout.probability > 0 ? compute.empty(sum.sizes()) : Tensor();
    compute.device.run(LayerNormBackward{.dtype = compute.dtype,
                                         .sum = sum.const_data_ptr(),
                                         .weight = gain_.value.const_data_ptr(),
                                         .mean = mean.const_data_ptr<float>(),
                                         .inverse_deviation = inverse_deviation.const_data_ptr<float>(),
                                         .grad_output = gradients[0].const_data_ptr(),
                                         .grad_skip = address_of(gradients[1]),
                                         .dropout = dropout,
                                         .grad_sum = grad_sum.data_ptr(),
                                         .grad_input = address_of(grad_dropped),
                                         .rows = rows,
                                         .width = width});
    return Tensors{grad_dropped.defined() ? grad_dropped : grad_sum, grad_sum};
  };
  const Tensors outputs = with_backward({input, residual}, {output, sum}, gain_.trained != nullptr, backward);
  return {outputs[0], outputs[1]};
}

}  // namespace ringtune
