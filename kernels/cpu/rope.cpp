#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const Rope& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.tokens, op.heads * op.head_size, [op](int64_t token) {
      const int64_t half = op.rotary_size / 2;
      const float* cos = op.cos + token * half;
      const float* sin = op.sin + token * half;
      const float direction = op.inverse ? -1 : 1;
      for (int64_t head = 0; head < op.heads; ++head) {
        const T* input = static_cast<const T*>(op.input) + token * op.input_stride + head * op.head_size;
        T* output = static_cast<T*>(op.output) + token * op.output_stride + head * op.head_size;
#pragma omp simd
        for (int64_t i = 0; i < half; ++i) {
          const float first = widen(input[i]);
          const float second = widen(input[i + half]);
          store(output[i], first * cos[i] - second * sin[i] * direction);
          store(output[i + half], second * cos[i] + first * sin[i] * direction);
        }
        if (output != input) std::copy(input + op.rotary_size, input + op.head_size, output + op.rotary_size);
      }
    });
  });
}

}  // namespace ringtune::cpu
