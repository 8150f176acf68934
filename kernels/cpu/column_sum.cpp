#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

constexpr int64_t kStrip = 64;

template <class T>
void sum_strip(const ColumnSum& op, int64_t strip) {
  const int64_t first = strip * kStrip;
  const int64_t count = std::min(kStrip, op.width - first);
  std::array<double, kStrip> totals{};
  for (int64_t row = 0; row < op.rows; ++row) {
    const T* gradient = static_cast<const T*>(op.grad_output) + row * op.width + first;
    if (op.input) {
      const T* input = static_cast<const T*>(op.input) + row * op.width + first;
      const float mean = op.mean ? op.mean[row] : 0;
      const float inverse_deviation = op.inverse_deviation[row];
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        totals[i] += widen(gradient[i]) * ((widen(input[i]) - mean) * inverse_deviation);
      }
    } else {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) totals[i] += widen(gradient[i]);
    }
  }
  for (int64_t i = 0; i < count; ++i) op.sum[first + i] += static_cast<float>(totals[i]);
}

}  // namespace

// A thread takes a strip of columns through all the rows.
void run(const ColumnSum& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(divide_up(op.width, kStrip), op.rows * kStrip,
                 [op](int64_t strip) { sum_strip<T>(op, strip); });
  });
}

}  // namespace ringtune::cpu
