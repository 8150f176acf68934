#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const FillUniform& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      T* output = static_cast<T*>(op.output) + row * op.width;
      const uint64_t key = derive_key(op.key, row);
#pragma omp simd
      for (int64_t i = 0; i < op.width; ++i) store(output[i], uniform_value(key, i, op.bound));
    });
  });
}

}  // namespace ringtune::cpu
