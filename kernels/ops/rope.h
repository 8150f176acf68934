#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// Rotates dimension i of each head with dimension i + rotary_size / 2, and copies those past rotary_size.
// Both sizes are even. The strides let it work on part of a fused q/k/v product.
struct Rope {
  static constexpr const char* kName = "rope";
  DType dtype;
  const void* input;  // [tokens, heads, head_size]
  void* output;       // may be `input`
  const float* cos;   // [tokens, rotary_size / 2]
  const float* sin;
  int64_t input_stride;  // elements from one token to the next
  int64_t output_stride;
  int64_t tokens;
  int64_t heads;
  int64_t head_size;
  int64_t rotary_size;
  bool inverse;  // rotates back, which is the backward pass
};

}  // namespace ringtune
