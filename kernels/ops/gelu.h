#pragma once

#include "kernels/ops/dropout.h"

namespace ringtune {

// ReLU is the form whose gate is a step.
enum class GeluForm { kErf, kTanh, kRelu };

// output = dropout(gelu(input))
struct GeluForward {
  static constexpr const char* kName = "gelu_forward";
  DType dtype;
  GeluForm form;
  const void* input;  // [rows, width]
  DropoutMask dropout;
  void* output;
  int64_t rows;
  int64_t width;
};

struct GeluBackward {
  static constexpr const char* kName = "gelu_backward";
  DType dtype;
  GeluForm form;
  const void* input;
  DropoutMask dropout;
  const void* grad_output;
  void* grad_input;  // may be `input`
  int64_t rows;
  int64_t width;
};

// gelu(x) = x * gate, where the gate is the normal distribution function or a sigmoid close to it.
struct GeluGate {
  float value;
  float slope;
};

inline constexpr float kNormalPeak = 0.39894228F;  // 1 / sqrt(2 pi)
inline constexpr float kGeluLinear = 4 * kNormalPeak;
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

RINGTUNE_HOST_DEVICE GeluGate step_gate(float x) { return {x > 0 ? 1.0F : 0.0F, 0}; }

// (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exponential.
template <class Exp>
RINGTUNE_HOST_DEVICE GeluGate tanh_gate(float x, const Exp& exp) {
  const float sigmoid = 1 / (1 + exp(-x * (kGeluLinear + kGeluCubic * x * x)));
  return {sigmoid, sigmoid * (1 - sigmoid) * (kGeluLinear + 3 * kGeluCubic * x * x)};
}

}  // namespace ringtune
