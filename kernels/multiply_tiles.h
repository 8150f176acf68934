#pragma once

#include <ATen/native/CPUBlas.h>

#include "kernels/cpu/tile_product.h"

namespace ringtune {

// LibTorch compiles a kernel for each shape and set of strides, and runs it on the calling thread.
inline void multiply_tiles(const cpu::TileProduct& product) {
  at::native::cpublas::brgemm(product.rows, product.columns, product.inner, product.left.stride,
                              product.right.stride, product.result.stride, product.adds, product.left.data,
                              product.right.data, product.result.data, /*is_vnni=*/false);
}

}  // namespace ringtune
