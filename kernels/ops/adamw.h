#pragma once

#include <cmath>

#include "kernels/ops/dtype.h"

namespace ringtune {

// What changes from one update to the next. It lives in device memory.
struct AdamWStep {
  float decay_factor;            // 1 - rate * weight decay
  float step_size;               // rate / (1 - beta1^t)
  float second_correction_root;  // sqrt(1 - beta2^t)
  float inverse_loss_scale;
};

// Unscales and clips the gradients, updates, and zeroes the gradients. When their norm is not finite it only
// zeroes them, so the host need not look at the norm first.
struct AdamW {
  static constexpr const char* kName = "adamw";
  float* parameters;  // [count], as are the next four
  float* gradients;
  float* first_moments;
  float* second_moments;
  void* compute_copy;  // receives the new parameters in `dtype`; may be null
  DType dtype;
  const AdamWStep* step;
  const float* scaled_norm;  // of the gradients as they are stored
  int64_t count;
  float one_minus_beta1;  // subtracted in float64: 1 - 0.999F is off by 1e-5
  float one_minus_beta2;
  float epsilon;
  float max_norm;  // 0: no clipping
};

RINGTUNE_HOST_DEVICE bool is_finite_norm(float norm) { return norm <= 0x1.FFFFFEp127F; }

RINGTUNE_HOST_DEVICE float gradient_factor(const AdamW& op) {
  const float unscale = op.step->inverse_loss_scale;
  const float clip = op.max_norm / (*op.scaled_norm * unscale + 1e-6F);
  return op.max_norm > 0 && clip < 1 ? unscale * clip : unscale;
}

RINGTUNE_HOST_DEVICE void adamw_update(const AdamW& op, const AdamWStep& step, float gradient,
                                       float& parameter, float& first, float& second) {
  first += (gradient - first) * op.one_minus_beta1;
  second += (gradient * gradient - second) * op.one_minus_beta2;
  const float denominator = sqrtf(second) / step.second_correction_root + op.epsilon;
  parameter = parameter * step.decay_factor - step.step_size * (first / denominator);
}

}  // namespace ringtune
