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

void backward_through_products(const Linear& linear, const Pass& pass, const Tensor& input,
                               const Lora::Reduced& reduced, const Tensor& grad_output,
                               const Tensor& grad_input) {
  Device& device = pass.compute.device;
  const bool is_lora_first = !linear.lora.empty() && linear.weight->adds_in_place(device);
  if (is_lora_first) linear.lora.backward(pass, input, reduced, grad_output, grad_input, /*adds=*/false);
  if (grad_input.defined())
    linear.weight->backward(device, grad_output, grad_input, is_lora_first ? grad_input : Tensor());
  if (!linear.lora.empty() && !is_lora_first)
    linear.lora.backward(pass, input, reduced, grad_output, grad_input, /*adds=*/true);
}

}  // namespace

int64_t Linear::outputs() const {
  int64_t total = 0;
  for (const Projection& projection : projections) total += projection.outputs;
  return total;
}

int64_t Linear::input_room() const {
  const Tensor room = weight->room();
  return room.defined() ? room.size(1) : 0;
}

Cost Linear::cost(bool shares_input) const {
  const bool keeps_input = !shares_input && (is_trained() || !lora.empty());
  const Cost adapters = lora.cost();
  return {.kept = (keeps_input ? inputs : 0) + adapters.kept,
          .working = inputs + adapters.working,
          .multiplies = inputs * outputs(),
          .room = may_join_lora ? lora.room() : 0};
}

// LoRA's products are bound by memory. So where it cannot join the frozen product, it only writes its term,
// and that product, which has time to spare for reading, adds to it.
Tensor Linear::operator()(const Pass& pass, const Tensor& input, const Tensor& residual) const {
  Device& device = pass.compute.device;
  const Tensor values = detached(input);
  const bool joins = input_room() > 0 && values.stride(0) == inputs + input_room();
  const bool has_lora = !lora.empty() && (joins || !pass.compute.is_lora_zero);
  const Lora::Reduced reduced =
      has_lora ? lora.reduce(pass, values, joins ? weight->room() : Tensor()) : Lora::Reduced{};
  const Tensor output = pass.compute.empty({values.size(0), outputs()});
  if (joins) {
    const Tensor joined =
        values.as_strided({values.size(0), inputs + reduced.values.size(1)}, values.strides());
    weight->forward(device, joined, output, detached(residual), bias);
  } else if (has_lora && lora.outputs() == outputs() && weight->adds_in_place(device)) {
    lora.expand(device, reduced, output, detached(residual));
    weight->forward(device, values, output, output, bias);
  } else {
    weight->forward(device, values, output, detached(residual), bias);
    if (has_lora) lora.expand(device, reduced, output, output);
  }

  // Only the parameters' gradients need the input.
  const bool has_parameters = is_trained() || !lora.empty();
  const Tensor kept = has_parameters ? values : Tensor();
  const bool input_needs_gradient = input.requires_grad();
  const bool has_residual = residual.defined();
  return with_backward(
      {input, residual}, {output}, has_parameters, [=, this, &device](const Tensors& gradients) {
        const Tensor& grad_output = gradients[0];
        const Tensor grad_input =
            input_needs_gradient ? pass.compute.empty({grad_output.size(0), inputs}) : Tensor();
        backward_through_products(*this, pass, kept, reduced, grad_output, grad_input);
        if (is_trained()) add_own_gradients(*this, device, kept, grad_output);
        return Tensors{grad_input, has_residual ? grad_output : Tensor()};
      })[0];
}

}  // namespace ringtune
