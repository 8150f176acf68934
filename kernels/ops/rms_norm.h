#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// output = (weight + weight_offset) * round(input / rms(input)) + residual. The rounding to `dtype` comes
// first, as in transformers.
struct RmsNormForward {
  static constexpr const char* kName = "rms_norm_forward";
  DType dtype;
  const void* input;   // [rows, width]
  const void* weight;  // [width]
  void* output;
  float* inverse_rms;  // [rows], for the backward pass
  int64_t rows;
  int64_t width;
  float epsilon;
  int64_t output_stride;  // elements from one row to the next
  float weight_offset = 0;
  const void* residual = nullptr;  // [rows, width]; may be null
};

struct RmsNormBackward {
  static constexpr const char* kName = "rms_norm_backward";
  DType dtype;
  const void* input;
  const void* weight;
  const float* inverse_rms;
  const void* grad_output;
  const void* grad_skip;  // what reaches the input around the norm, added to the result; may be null
  void* grad_input;
  int64_t rows;
  int64_t width;
  float weight_offset = 0;
};

}  // namespace ringtune
