#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_dropout.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const Dropout& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.tokens, op.width, [op](int64_t token) {
      const int64_t width = op.width;
      const bool adds = op.add_to_output;
      const T* input = static_cast<const T*>(op.input) + token * width;
      T* output = static_cast<T*>(op.output) + token * width;
      with_row_dropout({op.token_keys, op.module_key, op.probability}, token, [=](auto kept) {
        if (adds) {  // NOLINT(bugprone-branch-clone): the check does not look inside OpenMP loops
#pragma omp simd
          for (int64_t i = 0; i < width; ++i) store(output[i], widen(output[i]) + widen(input[i]) * kept(i));
        } else {
#pragma omp simd
          for (int64_t i = 0; i < width; ++i) store(output[i], widen(input[i]) * kept(i));
        }
      });
    });
  });
}

}  // namespace ringtune::cpu
