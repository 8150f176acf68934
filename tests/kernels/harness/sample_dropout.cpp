#include "tests/kernels/harness/sample_dropout.h"

#include <numeric>

#include "tests/kernels/harness/backend.h"

namespace ringtune {

std::vector<uint64_t> consecutive_keys(int64_t count, uint64_t first) {
  std::vector<uint64_t> keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

SampleDropout::SampleDropout(Operands& operands, int64_t rows, int64_t width, float probability,
                             uint64_t module_key)
    : factors(rows * width, 1) {
  if (probability == 0) return;
  mask = {operands.input(consecutive_keys(rows)), module_key, probability};

  Operands own;
  const Array ones = own.in_out(DType::kFloat32, factors);
  backend::run(Dropout{DType::kFloat32, ones, ones, mask.token_keys, rows, width, mask.module_key,
                       probability, false});
  factors = ones.values();
}

}  // namespace ringtune
