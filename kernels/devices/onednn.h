#pragma once

#include <ATen/core/Tensor.h>

// LibTorch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors. Its oneDNN does
// not.
namespace ringtune {

// Whether oneDNN multiplies float32 in this LibTorch, on this processor, and under any ONEDNN_MAX_CPU_ISA.
bool onednn_works();
// Whether oneDNN computes scale * left * right faster on this processor, and with little memory of its own.
bool onednn_is_faster(const at::Tensor& left, const at::Tensor& right, float scale);
// Does what Device::multiply does, in float32. `right` is contiguous, or the transpose of such.
void multiply_with_onednn(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                          bool adds, float scale);

// oneDNN keeps the code that it generates for each shape, and every micro-batch has new ones. Call this
// before its first product.
void bound_onednn_caches();

}  // namespace ringtune
