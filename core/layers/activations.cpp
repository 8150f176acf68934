#include "core/layers/activations.h"

namespace ringtune {

Tensor glu(const Pass& pass, const Tensor& gate_up, GluActivation activation, int64_t room) {
  const Compute& compute = pass.compute;
  const Tensor values = detached(gate_up);
  const int64_t rows = values.size(0);
  const int64_t width = values.size(1) / 2;
  const Tensor output = compute.empty_with_room(rows, width, room);
  compute.device.run(GluForward{compute.dtype, values.const_data_ptr(), output.data_ptr(), rows, width,
                                width + room, activation});

  return with_backward({gate_up}, {output}, /*has_parameters=*/false,
                       [=, &compute](const Tensors& gradients) {
                         compute.device.run(GluBackward{.dtype = compute.dtype,
                                                        .gate_up = values.const_data_ptr(),
                                                        .grad_output = gradients[0].const_data_ptr(),
                                                        .grad_gate_up = values.data_ptr(),
                                                        .rows = rows,
                                                        .width = width,
                                                        .activation = activation});
                         return Tensors{values};
                       })[0];
}

Tensor gelu(const Pass& pass, const Tensor& input, GeluForm form, const DropoutSite& dropout) {
  const Compute& compute = pass.compute;
  const Tensor values = detached(input);
  const DropoutMask mask = dropout.mask(pass);
  const Tensor output = compute.empty(values.sizes());
  compute.device.run(GeluForward{compute.dtype, form, values.const_data_ptr(), mask, output.data_ptr(),
                                 values.size(0), values.size(1)});

  return with_backward({input}, {output}, /*has_parameters=*/false, [=, &compute](const Tensors& gradients) {
    compute.device.run(GeluBackward{.dtype = compute.dtype,
                                    .form = form,
                                    .input = values.const_data_ptr(),
                                    .dropout = mask,
                                    .grad_output = gradients[0].const_data_ptr(),
                                    .grad_input = values.data_ptr(),
                                    .rows = values.size(0),
                                    .width = values.size(1)});
    return Tensors{values};
  })[0];
}

}  // namespace ringtune
