#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

inline constexpr int kL2NormParts = 1024;

// Sums in float64 over a fixed number of parts and in a fixed order, so that every rank gets the same bits
// whatever its threads or its GPU.
struct L2Norm {
  static constexpr const char* kName = "l2_norm";
  const float* values;  // [count]
  double* part_sums;    // [kL2NormParts], workspace
  float* norm;          // one value
  int64_t count;
};

}  // namespace ringtune
