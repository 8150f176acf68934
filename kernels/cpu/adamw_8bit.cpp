#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

using Moments = std::array<float, kAdamWBlock>;

void expand(const uint8_t* codes, float scale, const float* levels, int64_t count, Moments& moments) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) moments[i] = levels[codes[i]] * scale;
}

// Magnitudes are ordered as their bits are, and the largest integer does not depend on the vector width.
float largest_magnitude(const Moments& moments, int64_t count) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    largest = std::max(largest, std::bit_cast<uint32_t>(moments[i]) & 0x7FFFFFFFU);
  }
  return std::bit_cast<float>(largest);
}

template <int (*CodeOf)(float)>
void quantize(const Moments& moments, int64_t count, uint8_t* codes, float& scale) {
  scale = largest_magnitude(moments, count);
  const float reciprocal = reciprocal_of_scale(scale);
  // A loop that stored bytes would work on four vectors of floats at once, and run out of registers.
  std::array<int, kAdamWBlock> wide_codes;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) wide_codes[i] = CodeOf(moments[i] * reciprocal);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) codes[i] = static_cast<uint8_t>(wide_codes[i]);
}

void update_block(const AdamW8Bit& op, int64_t block, int64_t count) {
  const int64_t start = block * kAdamWBlock;
  Moments first;
  Moments second;
  expand(op.first_codes + start, op.first_scales[block], op.levels, count, first);
  expand(op.second_codes + start, op.second_scales[block], op.levels + kAdamWLevels, count, second);

  const AdamW common = op.common;
  const AdamWStep step = *common.step;
  const float factor = gradient_factor(common);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    adamw_update(common, step, common.gradients[start + i] * factor, common.parameters[start + i], first[i],
                 second[i]);
    common.gradients[start + i] = 0;
  }

  quantize<first_moment_code>(first, count, op.first_codes + start, op.first_scales[block]);
  quantize<second_moment_code>(second, count, op.second_codes + start, op.second_scales[block]);
}

}  // namespace

void run(const AdamW8Bit& op) {
  if (!is_finite_norm(*op.common.scaled_norm)) {
    std::fill_n(op.common.gradients, op.common.count, 0.0F);
    return;
  }
  parallel_for(divide_up(op.common.count, kAdamWBlock), kAdamWBlock, [op](int64_t block) {
    const int64_t start = block * kAdamWBlock;
    const int64_t count = std::min<int64_t>(kAdamWBlock, op.common.count - start);
    update_block(op, block, count);
    if (!op.common.compute_copy) return;
    with_type(op.common.dtype, [&]<class T> {
      T* copy = static_cast<T*>(op.common.compute_copy) + start;
      const float* parameters = op.common.parameters + start;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) store(copy[i], parameters[i]);
    });
  });
}

}  // namespace ringtune::cpu
