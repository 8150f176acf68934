#include "core/layers/fp8_weight.h"

namespace ringtune {
namespace {

Fp8Matrix quantised(Device& device, const Tensor& matrix) {
  const Tensor rows = matrix.contiguous();
  Fp8Matrix result{device.empty(rows.sizes(), at::kFloat8_e4m3fn),
                   device.empty({rows.size(0), 1}, at::kFloat)};
  device.run(Fp8Quantize{.dtype = dtype_of(rows),
                         .input = rows.const_data_ptr(),
                         .codes = static_cast<uint8_t*>(result.codes.data_ptr()),
                         .scales = result.scales.data_ptr<float>(),
                         .rows = rows.size(0),
                         .width = rows.size(1)});
  return result;
}

void multiply(Device& device, const Tensor& result, const Tensor& tokens, const Fp8Matrix& weight,
              const ProductTerms& terms) {
  const Fp8Matrix left = quantised(device, tokens);
  device.timed("frozen_products", [&] { device.multiply_fp8(result, left, weight, terms); });
}

}  // namespace

Fp8Weight::Fp8Weight(Device& device, const Tensor& matrix)
    : by_output_(quantised(device, matrix)), by_input_(quantised(device, matrix.t())) {}

void Fp8Weight::forward(Device& device, const Tensor& input, const Tensor& output, const Tensor& addend,
                        const Tensor& bias) const {
  multiply(device, output, input, source_ ? quantised(device, source_->matrix()) : by_output_,
           {addend, bias});
}

void Fp8Weight::backward(Device& device, const Tensor& grad_output, const Tensor& grad_input,
                         const Tensor& addend) const {
  multiply(device, grad_input, grad_output, source_ ? quantised(device, source_->matrix().t()) : by_input_,
           {addend});
}

}  // namespace ringtune
