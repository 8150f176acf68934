#pragma once

#include "kernels/cpu/tile_product.h"

// Float32 products with a side as short as LoRA's rank, tile by tile. That reads the long operand where it
// lies, while a library's whole product first copies it, which here takes longer than the arithmetic. No
// result depends on the threads.
namespace ringtune::cpu {

inline constexpr int64_t kThinSide = 64;
using MultiplyTiles = void (*)(const TileProduct&);

// The left operand has a row for each token, and the right one is small.
void multiply_tokens(const TileProduct& whole, MultiplyTiles multiply);
// result += transpose(left) * right, where both have a row for each of `inner` tokens, and `rows` is thin.
void sum_over_tokens(const TileProduct& whole, MultiplyTiles multiply);

}  // namespace ringtune::cpu
