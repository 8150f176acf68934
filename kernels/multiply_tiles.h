#pragma once

#include <ATen/native/CPUBlas.h>

#include "kernels/cpu/avx2_products.h"

namespace ringtune {

// Runs on the calling thread. LibTorch compiles a kernel for each shape and set of strides.
inline void multiply_tiles(const cpu::TileProduct& product) {
  if (cpu::avx2_products_are_fastest()) {
    cpu::multiply_tile_with_avx2(product);
    return;
  }
  at::native::cpublas::brgemm(product.rows, product.columns, product.inner, product.left.stride,
                              product.right.stride, product.result.stride, product.adds, product.left.data,
                              product.right.data, product.result.data, /*is_vnni=*/false);
}

}  // namespace ringtune
