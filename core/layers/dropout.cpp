#include "core/layers/dropout.h"

namespace ringtune {

DropoutMask DropoutSite::mask(const Pass& pass) const {
  if (!is_active(pass)) return {};
  return {static_cast<const uint64_t*>(pass.tokens.dropout_keys.const_data_ptr()), key_, probability_};
}

void DropoutSite::apply(const Pass& pass, const Tensor& from, const Tensor& to, bool add) const {
  pass.compute.device.run(Dropout{.dtype = pass.compute.dtype,
                                  .input = from.const_data_ptr(),
                                  .output = to.data_ptr(),
                                  .token_keys = mask(pass).token_keys,
                                  .tokens = from.size(0),
                                  .width = from.size(1),
                                  .module_key = key_,
                                  .probability = probability_,
                                  .add_to_output = add});
}

Tensor DropoutSite::operator()(const Pass& pass, const Tensor& input, const Tensor& residual) const {
  const bool has_residual = residual.defined();
  if (!is_active(pass)) return has_residual ? input.add(residual) : input;

  const Tensor output = has_residual ? detached(residual).clone() : pass.compute.empty(input.sizes());
  apply(pass, input, output, has_residual);
  return with_backward({input, residual}, {output}, /*has_parameters=*/false,
                       [=, this](const Tensors& gradients) {
                         const Tensor grad_input = pass.compute.empty(gradients[0].sizes());
                         apply(pass, gradients[0], grad_input, /*add=*/false);
                         return Tensors{grad_input, has_residual ? gradients[0] : Tensor()};
                       })[0];
}

}  // namespace ringtune
