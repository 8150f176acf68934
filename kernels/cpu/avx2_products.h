#pragma once

#include "kernels/cpu/tile_product.h"

// Float32 matrix products for AMD's processors without AVX-512. There MKL copies both operands, and is slow
// when the result is wide. These read the left operand where it lies. No result depends on the threads.
namespace ringtune::cpu {

// Whether this processor can run the functions below, and whether they are the fastest that it has.
bool avx2_products_work();
bool avx2_products_are_fastest();

struct Avx2Options {
  bool is_transposed;  // the operand that each function names
  float scale;         // of the product
  int threads;
};

// Runs on the calling thread.
void multiply_tile_with_avx2(const TileProduct& product);
// The right operand may be transposed: stored as [columns, inner].
void multiply_with_avx2(const TileProduct& whole, const Avx2Options& options);
// The same for a right operand that is so small that each thread takes a copy of all of it.
void multiply_tokens_with_avx2(const TileProduct& whole, const Avx2Options& options);
// The product is transpose(left) * right, where both have a row for each of `inner` tokens, and `rows` is
// thin. The result may be transposed.
void sum_over_tokens_with_avx2(const TileProduct& whole, const Avx2Options& options);

}  // namespace ringtune::cpu
