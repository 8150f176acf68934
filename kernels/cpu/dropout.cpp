#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const Dropout& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.tokens, op.width, [op](int64_t token) {
      const T* input = static_cast<const T*>(op.input) + token * op.width;
      T* output = static_cast<T*>(op.output) + token * op.width;
      const uint64_t key = derive_key(op.token_keys[token], op.module_key);
      const float boost = 1 / (1 - op.probability);
      const auto dropped = [=](int64_t i) {
        return widen(input[i]) * (survives_dropout(key, i, op.probability) ? boost : 0);
      };
      if (op.add_to_output) {  // NOLINT(bugprone-branch-clone): the check does not look inside OpenMP loops
#pragma omp simd
        for (int64_t i = 0; i < op.width; ++i) store(output[i], widen(output[i]) + dropped(i));
      } else {
#pragma omp simd
        for (int64_t i = 0; i < op.width; ++i) store(output[i], dropped(i));
      }
    });
  });
}

}  // namespace ringtune::cpu
