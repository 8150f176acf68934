#include <cmath>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const RmsNormForward& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      const T* input = static_cast<const T*>(op.input) + row * op.width;
      const T* weight = static_cast<const T*>(op.weight);
      T* output = static_cast<T*>(op.output) + row * op.output_stride;
      const float squares = sum(op.width, [=](int64_t i) { return widen(input[i]) * widen(input[i]); });
      const float inverse_rms = 1 / std::sqrt(squares / static_cast<float>(op.width) + op.epsilon);
      op.inverse_rms[row] = inverse_rms;
      const auto result = [=](int64_t i) {
        return (widen(weight[i]) + op.weight_offset) * round_to<T>(widen(input[i]) * inverse_rms);
      };
      if (op.residual) {
        const T* residual = static_cast<const T*>(op.residual) + row * op.width;
#pragma omp simd
        for (int64_t i = 0; i < op.width; ++i) store(output[i], result(i) + widen(residual[i]));
      } else {
#pragma omp simd
        for (int64_t i = 0; i < op.width; ++i) store(output[i], result(i));
      }
    });
  });
}

void run(const RmsNormBackward& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      const int64_t start = row * op.width;
      const T* input = static_cast<const T*>(op.input) + start;
      const T* weight = static_cast<const T*>(op.weight);
      const T* grad_output = static_cast<const T*>(op.grad_output) + start;
      T* grad_input = static_cast<T*>(op.grad_input) + start;
      const float inverse_rms = op.inverse_rms[row];
      const auto normed = [=](int64_t i) { return widen(input[i]) * inverse_rms; };
      const auto grad_normed = [=](int64_t i) {
        return widen(grad_output[i]) * (widen(weight[i]) + op.weight_offset);
      };
      const float projection =
          sum(op.width, [=](int64_t i) { return grad_normed(i) * normed(i); }) / static_cast<float>(op.width);
      const auto gradient = [=](int64_t i) {
        return (grad_normed(i) - normed(i) * projection) * inverse_rms;
      };
      if (op.grad_skip) {
        const T* grad_skip = static_cast<const T*>(op.grad_skip) + start;
#pragma omp simd
        for (int64_t i = 0; i < op.width; ++i) store(grad_input[i], gradient(i) + widen(grad_skip[i]));
      } else {
#pragma omp simd
        for (int64_t i = 0; i < op.width; ++i) store(grad_input[i], gradient(i));
      }
    });
  });
}

}  // namespace ringtune::cpu
