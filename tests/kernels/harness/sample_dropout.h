#pragma once

#include "kernels/ops/dropout.h"
#include "tests/kernels/harness/operands.h"

namespace ringtune {

// Keys that differ in few bits are the hardest case for a hash.
std::vector<uint64_t> consecutive_keys(int64_t count, uint64_t first = 0x89ABCDEF01234567);

// A mask for an op with dropout inside, and what the Dropout op multiplies each element by under it.
struct SampleDropout {
  // The tokens' keys are consecutive_keys(rows).
  SampleDropout(Operands& operands, int64_t rows, int64_t width, float probability,
                uint64_t module_key = 0xFEDCBA9876543210);

  // The Dropout op's result, before it is rounded for storing.
  double apply(double value, int64_t index) const { return rounded(DType::kFloat32, value * factors[index]); }

  DropoutMask mask;  // has no keys when the probability is 0
  Values factors;
};

}  // namespace ringtune
