#pragma once

#include <span>

#include "kernels/cpu/tile_product.h"
#include "kernels/ops/dropout.h"
#include "kernels/ops/position_bias.h"

// Attention in float32 over rows that lie end to end. A block of keys stays in the cache while tiles of
// queries pass it, and no score is kept. The result does not depend on the threads.
namespace ringtune::cpu {

// [tokens, heads, head_size]
struct PackedHeads {
  float* data;
  int64_t token_stride;
  int64_t head_stride;

  // One head of the tokens from `first` on.
  Matrix from(int64_t first, int64_t head) const {
    return {data + first * token_stride + head * head_stride, token_stride};
  }
};

struct BlockAttention {
  PackedHeads query;
  PackedHeads key;
  PackedHeads value;
  PackedHeads output;
  float* log_sum_exp;  // [query tokens, heads], from the forward pass for the backward one
  std::span<const int32_t> query_offsets;
  std::span<const int32_t> key_offsets;
  int64_t heads;
  int64_t key_heads;
  int64_t head_size;
  float scale;  // of the scores
  bool causal;
  int64_t window;  // 0: none
  float soft_cap;  // 0: none
  PositionBias bias;
  DropoutMask dropout;
  // Runs on the calling thread. It meets few shapes, so it may generate code for each.
  void (*multiply)(const TileProduct&);
};

struct BlockAttentionGradients {
  PackedHeads output;  // given
  PackedHeads query;
  PackedHeads key;
  PackedHeads value;
  float* bias;  // [sequences, heads, 2 * reach + 1], added to; may be null
};

void attend(const BlockAttention& call);
void attend_backward(const BlockAttention& call, const BlockAttentionGradients& gradients);

}  // namespace ringtune::cpu
