#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// The widest head that has a norm.
inline constexpr int kLargestHead = 4096;

// What lies between a fused q/k/v product and attention. Each query and key head may be normalised as by
// RmsNormForward, and then its dimension i is rotated with dimension i + rotary_size / 2.
struct RopeHeads {
  DType dtype;
  const float* cos;  // [tokens, rotary_size / 2]
  const float* sin;
  const void* query_gain;  // [head_size]; without norms, both gains are null
  const void* key_gain;
  float* inverse_rms;  // [tokens, rotated_heads], which the forward pass writes if there are norms
  int64_t tokens;
  int query_heads;
  int key_heads;  // there are as many value heads
  int head_size;
  int rotary_size;  // even, and may be 0
  float epsilon;
  float gain_offset = 0;  // is added to both gains

  RINGTUNE_HOST_DEVICE int rotated_heads() const { return query_heads + key_heads; }
  RINGTUNE_HOST_DEVICE int all_heads() const { return query_heads + 2 * key_heads; }
  // Where a head starts in the fused product.
  RINGTUNE_HOST_DEVICE int64_t start_of(int64_t token, int head) const {
    return (token * all_heads() + head) * head_size;
  }
  // Null for a head that is not normalised.
  RINGTUNE_HOST_DEVICE const void* gain_of(int head) const {
    if (head >= rotated_heads()) return nullptr;
    return head < query_heads ? query_gain : key_gain;
  }
};

struct RopeForward {
  static constexpr const char* kName = "rope_forward";
  RopeHeads heads;
  const void* fused;      // [tokens, all_heads, head_size]
  void* output;           // [tokens, rotated_heads, head_size]; without norms, it may be `fused`
  int64_t output_stride;  // elements from one token to the next
};

// Joins attention's three gradients into that of the fused product.
struct RopeBackward {
  static constexpr const char* kName = "rope_backward";
  RopeHeads heads;
  void* fused;       // the product, which only the norms read; it is replaced by its gradient
  void* grad_query;  // [tokens, query_heads, head_size]
  void* grad_key;
  void* grad_value;
  // Replaces grad_query and grad_key by terms whose sums over tokens and heads are the gains' gradients.
  bool leaves_gain_terms;

  template <class T>
  RINGTUNE_HOST_DEVICE T* gradient_of(int64_t token, int head) const {
    if (head < heads.query_heads)
      return static_cast<T*>(grad_query) + (token * heads.query_heads + head) * heads.head_size;
    const bool is_key = head < heads.rotated_heads();
    const int own = head - (is_key ? heads.query_heads : heads.rotated_heads());
    return static_cast<T*>(is_key ? grad_key : grad_value) +
           (token * heads.key_heads + own) * heads.head_size;
  }
};

}  // namespace ringtune
