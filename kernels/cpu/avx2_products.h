#pragma once

#include "kernels/cpu/tile_product.h"

// Float32 matrix products for AMD's processors without AVX-512. There MKL copies both operands, and is slow
// when the result is wide. These read the left operand where it lies. No result depends on the threads.
namespace ringtune::cpu {

// Whether this processor can run the functions below, and whether they are the fastest that it has.
bool avx2_products_work();
bool avx2_products_are_fastest();

// Runs on the calling thread.
void multiply_tile_with_avx2(const TileProduct& product);
// With `right_is_transposed`, the right operand is stored as [columns, inner].
void multiply_with_avx2(const TileProduct& product, bool right_is_transposed, int threads);
// result = transpose(left) * right, where both have a row for each of `inner` tokens, and `rows` is thin.
void sum_over_tokens_with_avx2(const TileProduct& whole, int threads);

}  // namespace ringtune::cpu
