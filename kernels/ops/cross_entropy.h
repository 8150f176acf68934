#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// Each row's loss, and in place of its logits their gradient: (softmax - one-hot) * gradient_scale.
struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  DType dtype;
  void* logits;                 // [rows, stride]
  const int64_t* labels;        // [rows], each in [0, classes)
  const float* gradient_scale;  // one value, in device memory because it changes each step
  float* losses;                // [rows]
  int64_t rows;
  int64_t classes;
  int64_t stride;  // the columns past the classes are padding, and become 0
  // Above 0, the logits have been soft-capped: each is cap * tanh(raw / cap), where cap = 1 / inverse_cap.
  // The gradient is then that of the raw logits.
  float inverse_cap = 0;

  RINGTUNE_HOST_DEVICE float slope_at(float logit) const {
    const float share = inverse_cap > 0 ? logit * inverse_cap : 0;
    return share * share < 1 ? 1 - share * share : 0;
  }
};

}  // namespace ringtune
