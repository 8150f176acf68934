#include "core/layers/linear.h"

#include "core/layers/column_sums.h"

namespace ringtune {
namespace {

void add_own_gradients(const Linear& linear, Device& device, const Tensor& input, const Tensor& grad_output) {
  const Projection& first = linear.projections.front();
  device.timed("weight_gradients", [&] {
    device.accumulate_product(stacked(first.matrix->gradient(), linear.outputs()), grad_output, input, 1);
  });
  if (first.bias != nullptr)
    add_bias_gradient(device, stacked(first.bias->gradient(), linear.outputs()), grad_output);
}

}  // namespace

int64_t Linear::outputs() const {
  int64_t total = 0;
  for (const Projection& projection : projections) total += projection.outputs;
  return total;
}

Cost Linear::cost(bool shares_input) const {
  const bool keeps_input = !shares_input && (is_trained() || !lora.empty());
  return {.kept = (keeps_input ? inputs : 0) + lora.total_rank(),
          .working = inputs * (lora.has_dropout() ? 2 : 1) + lora.total_rank(),
          .multiplies = inputs * outputs()};
}

Tensor Linear::operator()(const Pass& pass, const Tensor& input, const Tensor& residual) const {
  Device& device = pass.compute.device;
  const Tensor output =
      weight->forward(device, detached(input), residual.defined() ? detached(residual) : bias);
  if (residual.defined() && bias.defined()) output.add_(bias);

  // Only the parameters' gradients need the input.
  const bool has_parameters = is_trained() || !lora.empty();
  const Tensor kept = has_parameters ? detached(input) : Tensor();
  const Tensor reduced = lora.empty() ? Tensor() : lora.forward(pass, kept, output);

  const bool input_needs_gradient = input.requires_grad();
  const bool has_residual = residual.defined();
  return with_backward({input, residual}, {output}, has_parameters, [=, this](const Tensors& gradients) {
    const Tensor& grad_output = gradients[0];
    const Tensor grad_input =
        input_needs_gradient ? weight->backward(pass.compute.device, grad_output) : Tensor();
    if (is_trained()) add_own_gradients(*this, pass.compute.device, kept, grad_output);
    if (!lora.empty()) lora.backward(pass, kept, reduced, grad_output, grad_input);
    return Tensors{grad_input, has_residual ? grad_output : Tensor()};
  })[0];
}

}  // namespace ringtune
