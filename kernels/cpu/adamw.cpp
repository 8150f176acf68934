#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

constexpr int64_t kChunk = 2048;

void run(const AdamW& op) {
  if (!is_finite_norm(*op.scaled_norm)) {
    std::fill_n(op.gradients, op.count, 0.0F);
    return;
  }
  with_type(op.dtype, [&]<class T> {
    parallel_for(divide_up(op.count, kChunk), kChunk, [op](int64_t chunk) {
      const int64_t start = chunk * kChunk;
      const int64_t end = std::min(start + kChunk, op.count);
      const AdamWStep step = *op.step;
      const float factor = gradient_factor(op);
#pragma omp simd
      for (int64_t i = start; i < end; ++i) {
        adamw_update(op, step, op.gradients[i] * factor, op.parameters[i], op.first_moments[i],
                     op.second_moments[i]);
        op.gradients[i] = 0;
      }
      if (T* copy = static_cast<T*>(op.compute_copy)) {
#pragma omp simd
        for (int64_t i = start; i < end; ++i) store(copy[i], op.parameters[i]);
      }
    });
  });
}

}  // namespace ringtune::cpu
