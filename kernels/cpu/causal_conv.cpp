#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const CausalConv& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      constexpr int64_t kColumns = 256;
      for (int64_t first = 0; first < op.width; first += kColumns) {
        const int64_t count = std::min(kColumns, op.width - first);
        std::array<float, kColumns> sums{};
        for (int distance = 0; distance < op.taps && op.source_of(row, distance) >= 0; ++distance) {
          const T* input = static_cast<const T*>(op.input) + op.source_of(row, distance) * op.width + first;
          const T* weights = static_cast<const T*>(op.weights) + (op.taps - 1 - distance) * op.width + first;
#pragma omp simd
          for (int64_t i = 0; i < count; ++i) sums[i] += widen(weights[i]) * widen(input[i]);
        }
        T* output = static_cast<T*>(op.output) + row * op.width + first;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) store(output[i], sums[i]);
      }
    });
  });
}

}  // namespace ringtune::cpu
