#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// The gradient of a bias, or with `input` of a norm's gain. In a fixed order, each column's
// sum += grad_output * (input - mean) * inverse_deviation over all rows.
struct ColumnSum {
  static constexpr const char* kName = "column_sum";
  DType dtype;
  const void* grad_output;         // [rows, width]
  const void* input;               // null for a bias
  const float* mean;               // [rows]; null for a bias or RMSNorm
  const float* inverse_deviation;  // [rows]; null for a bias
  float* sum;                      // [width]
  int64_t rows;
  int64_t width;
};

}  // namespace ringtune
