#pragma once

#include "kernels/ops/dropout.h"
#include "tests/kernels/harness/operands.h"

namespace ringtune {

// A mask for an op with dropout inside, and what the Dropout op multiplies each element by under it.
struct SampleDropout {
  SampleDropout(Operands& operands, int64_t rows, int64_t width, float probability);

  // The Dropout op's result, before it is rounded for storing.
  double apply(double value, int64_t index) const { return rounded(DType::kFloat32, value * factors[index]); }

  DropoutMask mask;  // has no keys when the probability is 0
  Values factors;
};

}  // namespace ringtune
