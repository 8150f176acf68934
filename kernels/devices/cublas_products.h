#pragma once

#include "kernels/device.h"

// The products that LibTorch's operators lack, on its cuBLAS handles.
namespace ringtune {

// Device::accumulate_product, which adds 16-bit products to a float32 sum.
void accumulate_with_cublas(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right,
                            float scale);

// Device's grouped products, as batches with an entry for each tile.
void multiply_grouped_with_cublas(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                                  const at::Tensor& groups, float scale, bool adds);
void accumulate_grouped_with_cublas(const at::Tensor& sums, const at::Tensor& left, const at::Tensor& right,
                                    const at::Tensor& groups, float scale);

// Whether cuBLASLt takes FP8 operands with a scale for each row and each column, on a card of this
// generation.
bool cublas_lt_scales_rows(int major);

// Device::multiply in one kernel, which reads the terms where they lie. Returns false, and has done nothing,
// if an operand is not aligned or cuBLASLt has no kernel for them. Operands in FP8 come with their scales.
bool multiply_with_cublas_lt(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                             const ProductTerms& terms, cuda::Stream stream,
                             const at::Tensor& left_scales = {}, const at::Tensor& right_scales = {});

}  // namespace ringtune
