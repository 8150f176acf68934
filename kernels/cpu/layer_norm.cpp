#include <cmath>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_dropout.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

// The row that is normalised.
template <class T>
const T* add_residual(const LayerNormForward& op, int64_t row) {
  const int64_t width = op.width;
  const T* input = static_cast<const T*>(op.input) + row * width;
  if (!op.residual) return input;
  const T* residual = static_cast<const T*>(op.residual) + row * width;
  T* total = static_cast<T*>(op.sum) + row * width;
  with_row_dropout(op.dropout, row, [=](auto kept) {
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      store(total[i], widen(residual[i]) + round_to<T>(widen(input[i]) * kept(i)));
    }
  });
  return total;
}

}  // namespace

void run(const LayerNormForward& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      const T* total = add_residual<T>(op, row);
      const T* weight = static_cast<const T*>(op.weight);
      const T* bias = static_cast<const T*>(op.bias);
      T* output = static_cast<T*>(op.output) + row * op.width;
      const auto count = static_cast<float>(op.width);
      const float mean = sum(op.width, [=](int64_t i) { return widen(total[i]); }) / count;
      // The squares are of centred values, which lose nothing to a large mean.
      const auto centred = [=](int64_t i) { return widen(total[i]) - mean; };
      const float squares = sum(op.width, [=](int64_t i) { return centred(i) * centred(i); });
      const float inverse_deviation = 1 / std::sqrt(squares / count + op.epsilon);
      op.mean[row] = mean;
      op.inverse_deviation[row] = inverse_deviation;
#pragma omp simd
      for (int64_t i = 0; i < op.width; ++i) {
        store(output[i], widen(weight[i]) * (centred(i) * inverse_deviation) + widen(bias[i]));
      }
    });
  });
}

void run(const LayerNormBackward& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      const int64_t width = op.width;
      const int64_t start = row * width;
      const T* total = static_cast<const T*>(op.sum) + start;
      const T* weight = static_cast<const T*>(op.weight);
      const T* grad_output = static_cast<const T*>(op.grad_output) + start;
      T* grad_sum = static_cast<T*>(op.grad_sum) + start;
      const float mean = op.mean[row];
      const float inverse_deviation = op.inverse_deviation[row];
      const auto normed = [=](int64_t i) { return (widen(total[i]) - mean) * inverse_deviation; };
      const auto grad_normed = [=](int64_t i) { return widen(grad_output[i]) * widen(weight[i]); };
      const auto count = static_cast<float>(width);
      const float shift = sum(width, grad_normed) / count;
      const float projection = sum(width, [=](int64_t i) { return grad_normed(i) * normed(i); }) / count;
      const auto gradient = [=](int64_t i) {
        return (grad_normed(i) - shift - normed(i) * projection) * inverse_deviation;
      };
      if (op.grad_skip) {
        const T* grad_skip = static_cast<const T*>(op.grad_skip) + start;
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) store(grad_sum[i], gradient(i) + widen(grad_skip[i]));
      } else {
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) store(grad_sum[i], gradient(i));
      }

      if (!op.grad_input) return;
      T* grad_input = static_cast<T*>(op.grad_input) + start;
      with_row_dropout(op.dropout, row, [=](auto kept) {
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) store(grad_input[i], widen(grad_sum[i]) * kept(i));
      });
    });
  });
}

}  // namespace ringtune::cpu
