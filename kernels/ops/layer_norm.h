#pragma once

#include "kernels/ops/dropout.h"

namespace ringtune {

// output = weight * (sum - mean) / deviation + bias, where sum = round(residual + round(dropout(input))).
// Without a residual, the sum is the input and there is no dropout.
struct LayerNormForward {
  static constexpr const char* kName = "layer_norm_forward";
  DType dtype;
  const void* input;     // [rows, width]
  const void* residual;  // may be null
  DropoutMask dropout;
  const void* weight;  // [width]
  const void* bias;
  void* sum;  // written only when there is a residual; may be `input`
  void* output;
  float* mean;  // [rows], both for the backward pass
  float* inverse_deviation;
  int64_t rows;
  int64_t width;
  float epsilon;
};

struct LayerNormBackward {
  static constexpr const char* kName = "layer_norm_backward";
  DType dtype;
  const void* sum;
  const void* weight;
  const float* mean;
  const float* inverse_deviation;
  const void* grad_output;
  const void* grad_skip;  // what reaches the sum around the norm, added to the result; may be null
  DropoutMask dropout;
  void* grad_sum;
  void* grad_input;  // dropout(grad_sum); null when there is no dropout
  int64_t rows;
  int64_t width;
};

}  // namespace ringtune
