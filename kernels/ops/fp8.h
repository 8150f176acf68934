#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

inline constexpr float kLargestFp8 = 448;
// Both sides of a matrix must be multiples of this for a GPU to multiply by it in FP8.
inline constexpr int64_t kFp8Alignment = 16;
// The CPU widens so many rows of each operand at once.
inline constexpr int64_t kFp8PieceRows = 512;

// Rounds each row to FP8 (E4M3), after scaling its largest magnitude to kLargestFp8. A value is then its code
// times its row's scale, and does not depend on the other rows. A value that is not finite gives a NaN code.
struct Fp8Quantize {
  static constexpr const char* kName = "fp8_quantize";
  DType dtype;
  const void* input;  // [rows, width]
  uint8_t* codes;
  float* scales;  // [rows]
  int64_t rows;
  int64_t width;
};

// A row of zeros gets a small scale, whose reciprocal is finite.
RINGTUNE_HOST_DEVICE float fp8_scale(float largest) {
  return (largest > 1e-20F ? largest : 1e-20F) / kLargestFp8;
}

}  // namespace ringtune
