#pragma once

#include "kernels/ops/random.h"

namespace ringtune {

// Fills a matrix with values that are uniform in [-bound, bound).
struct FillUniform {
  static constexpr const char* kName = "fill_uniform";
  DType dtype;
  void* output;  // [rows, width]
  int64_t rows;
  int64_t width;
  uint64_t key;
  float bound;
};

RINGTUNE_HOST_DEVICE float uniform_value(uint64_t row_key, int64_t column, float bound) {
  return (2 * random_unit(row_key, static_cast<uint32_t>(column)) - 1) * bound;
}

}  // namespace ringtune
