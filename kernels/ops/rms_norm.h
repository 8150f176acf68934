#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// output = weight * round(input / rms(input)). The rounding to `dtype` comes first, as in transformers.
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
};

}  // namespace ringtune
