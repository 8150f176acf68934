#include <cmath>
#include <limits>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const ScoreTokens& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.classes, [op](int64_t row) {
      const T* logits = static_cast<const T*>(op.logits) + row * op.stride;
      const auto logit = [=](int64_t i) { return widen(logits[i]); };
      const float largest = maximum(op.classes, std::numeric_limits<float>::lowest(), logit);
      const auto gap = [=](int64_t i) { return logit(i) - largest; };
      const float total = sum(op.classes, [=](int64_t i) { return fast_exp(gap(i)); });
      const float gaps = sum(op.classes, [=](int64_t i) { return fast_exp(gap(i)) * gap(i); });
      const float squares = sum(op.classes, [=](int64_t i) { return fast_exp(2 * gap(i)); });

      const float log_total = std::log(total);
      op.scores[row] = {.log_probability = gap(op.labels[row]) - log_total,
                        .entropy = log_total - gaps / total,
                        .mean_logit = sum(op.classes, logit) / static_cast<float>(op.classes),
                        .is_best = gap(op.labels[row]) == 0 ? 1.0F : 0.0F,
                        .log_sum_of_squares = std::log(squares) - 2 * log_total};
    });
  });
}

}  // namespace ringtune::cpu
