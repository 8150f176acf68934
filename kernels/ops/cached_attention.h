#pragma once

#include <cmath>
#include <stdexcept>
#include <string>

#include "kernels/ops/position_bias.h"

namespace ringtune {

inline constexpr int kLargestCachedHead = 512;

// One step of generation: each query attends to the cache's slots that its list names.
// Beams share slots through their lists, so a cache is never copied or reordered.
struct CachedAttention {
  static constexpr const char* kName = "cached_attention";
  DType dtype;
  const void* query;  // [rows, heads, head_size]
  const void* keys;   // [slots, key_heads, head_size]
  const void* values;
  const int32_t* lists;    // of slots, oldest first, end to end; none is empty
  const int32_t* offsets;  // [rows + 1], where each list starts
  void* output;            // [rows, heads, head_size]
  int64_t query_stride;    // elements from one row to the next
  int64_t rows;
  int64_t heads;
  int64_t key_heads;    // divides heads
  int64_t head_size;    // at most kLargestCachedHead
  int64_t window;       // above 0, only so many slots at the end of a list count
  float scale;          // of the scores
  float soft_cap = 0;   // above 0, a score s becomes soft_cap * tanh(s / soft_cap)
  PositionBias bias{};  // the query's own slot is the last of its list

  RINGTUNE_HOST_DEVICE float score_of(float product) const {
    return soft_cap > 0 ? soft_cap * tanhf(scale * product / soft_cap) : scale * product;
  }
};

inline void check_head_size(const CachedAttention& op) {
  if (op.head_size <= kLargestCachedHead) return;
  throw std::invalid_argument("cannot generate text with attention heads of size " +
                              std::to_string(op.head_size) + ": the largest is " +
                              std::to_string(kLargestCachedHead));
}

// Where the slots that a row attends to start in `lists`.
RINGTUNE_HOST_DEVICE int64_t first_visible(const CachedAttention& op, int64_t row) {
  const int64_t length = op.offsets[row + 1] - op.offsets[row];
  return op.offsets[row] + (op.window > 0 && length > op.window ? length - op.window : 0);
}

}  // namespace ringtune
