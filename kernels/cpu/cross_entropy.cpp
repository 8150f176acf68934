#include <cmath>
#include <limits>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const CrossEntropy& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.classes, [op](int64_t row) {
      T* logits = static_cast<T*>(op.logits) + row * op.stride;
      const float largest = maximum(op.classes, std::numeric_limits<float>::lowest(),
                                    [=](int64_t i) { return widen(logits[i]); });
      const auto odds = [=](int64_t i) { return fast_exp(widen(logits[i]) - largest); };
      const float total = sum(op.classes, odds);

      const int64_t label = op.labels[row];
      const float label_gradient =
          (odds(label) / total - 1) * *op.gradient_scale * op.slope_at(widen(logits[label]));
      op.losses[row] = std::log(total) + (largest - widen(logits[label]));
      const float factor = *op.gradient_scale / total;
#pragma omp simd
      for (int64_t i = 0; i < op.classes; ++i)
        store(logits[i], odds(i) * factor * op.slope_at(widen(logits[i])));
      store(logits[label], label_gradient);
      std::fill(logits + op.classes, logits + op.stride, T{});
    });
  });
}

}  // namespace ringtune::cpu
