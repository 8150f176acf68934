#pragma once

#include "kernels/ops/gelu.h"

namespace ringtune {

// SiLU and the tanh form of GELU are both x * sigmoid(linear x + cubic x^3).
struct GluActivation {
  float linear = 1;
  float cubic = 0;

  RINGTUNE_HOST_DEVICE float argument(float x) const { return x * (linear + cubic * x * x); }
  RINGTUNE_HOST_DEVICE float slope(float x, float sigmoid) const {
    return sigmoid * (1 + x * (1 - sigmoid) * (linear + 3 * cubic * x * x));
  }
};
inline constexpr GluActivation kSwiGlu{};
inline constexpr GluActivation kGeGlu{kGeluLinear, kGeluCubic};

// A gated linear unit: output = activation(gate) * up
struct GluForward {
  static constexpr const char* kName = "glu_forward";
  DType dtype;
  const void* gate_up;  // [rows, 2 * width]: a row's gates, then its ups
  void* output;         // [rows, width]
  int64_t rows;
  int64_t width;
  int64_t output_stride;  // elements from one row to the next
  GluActivation activation;
};

struct GluBackward {
  static constexpr const char* kName = "glu_backward";
  DType dtype;
  const void* gate_up;
  const void* grad_output;
  void* grad_gate_up;  // may be `gate_up`
  int64_t rows;
  int64_t width;
  GluActivation activation;
};

}  // namespace ringtune
