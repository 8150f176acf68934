#include <cmath>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

// To nearest, ties to even. The scaling has left no number that would round past kLargestFp8.
uint8_t fp8_code(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  // Adding 2^14 makes the float32 adder round at the position of the smallest subnormal, 2^-9.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) - 0x46800000;
  const uint32_t normal = (magnitude - 0x3C000000 + 0x7FFFF + ((magnitude >> 20) & 1)) >> 20;
  const uint32_t code = ((bits >> 24) & 0x80) | (magnitude < 0x3C800000 ? subnormal : normal);
  return static_cast<uint8_t>(magnitude > 0x7F800000 ? 0x7F : code);
}

}  // namespace

void run(const Fp8Quantize& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      const T* input = static_cast<const T*>(op.input) + row * op.width;
      uint8_t* codes = op.codes + row * op.width;
      op.scales[row] =
          fp8_scale(maximum(op.width, 0.0F, [=](int64_t i) { return std::abs(widen(input[i])); }));
      const float reciprocal = 1 / op.scales[row];
#pragma omp simd
      for (int64_t i = 0; i < op.width; ++i) codes[i] = fp8_code(widen(input[i]) * reciprocal);
    });
  });
}

}  // namespace ringtune::cpu
