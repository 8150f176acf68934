#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// output = silu(gate) * up
struct SwiGluForward {
  static constexpr const char* kName = "swiglu_forward";
  DType dtype;
  const void* gate_up;  // [rows, 2 * width]: a row's gates, then its ups
  void* output;         // [rows, width]
  int64_t rows;
  int64_t width;
  int64_t output_stride;  // elements from one row to the next
};

struct SwiGluBackward {
  static constexpr const char* kName = "swiglu_backward";
  DType dtype;
  const void* gate_up;
  const void* grad_output;
  void* grad_gate_up;  // may be `gate_up`
  int64_t rows;
  int64_t width;
};

RINGTUNE_HOST_DEVICE float silu_slope(float gate, float sigmoid) {
  return sigmoid * (1 + gate * (1 - sigmoid));
}

}  // namespace ringtune
