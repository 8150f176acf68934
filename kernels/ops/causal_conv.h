#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// A depthwise convolution over tokens, which starts again with each sequence:
//   output[t] = the sum of weights[taps - 1 - d] * input[t - d], for d up to token t's position.
// Transposed, it turns the output's gradient into the input's.
struct CausalConv {
  static constexpr const char* kName = "causal_conv";
  DType dtype;
  const void* input;         // [rows, width]
  const void* weights;       // [taps, width]
  const int64_t* positions;  // [rows], counted from 0 in each sequence
  void* output;
  int64_t rows;
  int64_t width;
  int taps;
  bool is_transposed;

  // The row that adds to `row` from this distance, or -1 if its sequence has none.
  RINGTUNE_HOST_DEVICE int64_t source_of(int64_t row, int distance) const {
    if (!is_transposed) return positions[row] >= distance ? row - distance : -1;
    return row + distance < rows && positions[row + distance] >= distance ? row + distance : -1;
  }
};

}  // namespace ringtune
