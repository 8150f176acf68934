#pragma once

#include "kernels/device.h"

namespace ringtune {

// Device::multiply_fp8 through float32 products. It gives the numbers of a kernel for FP8, and none of its
// speed.
void multiply_widened_fp8(Device& device, const at::Tensor& result, const Fp8Matrix& left,
                          const Fp8Matrix& right, const ProductTerms& terms);

}  // namespace ringtune
