#include <cmath>
#include <limits>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

// Sums over the classes, whose odds are e^gap.
struct Moments {
  float odds = 0;
  float odds_times_gaps = 0;
  float squared_odds = 0;
};

// Goes piece by piece, so that each exponential is taken once.
Moments moments_of(int64_t classes, const auto& gap) {
  constexpr int64_t kPiece = 4096;
  // The square of less would be subnormal, which is slow.
  constexpr float kLeastSquared = 1e-18F;
  std::array<float, kPiece> odds;
  Moments sums;
  for (int64_t first = 0; first < classes; first += kPiece) {
    const int64_t count = std::min(kPiece, classes - first);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) odds[i] = fast_exp(gap(first + i));
    sums.odds += sum(count, [&](int64_t i) { return odds[i]; });
    sums.odds_times_gaps += sum(count, [&](int64_t i) { return odds[i] * gap(first + i); });
    sums.squared_odds += sum(count, [&](int64_t i) {
      const float own = odds[i] < kLeastSquared ? kLeastSquared : odds[i];
      return own * own;
    });
  }
  return sums;
}

}  // namespace

void run(const ScoreTokens& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.classes, [op](int64_t row) {
      const T* logits = static_cast<const T*>(op.logits) + row * op.stride;
      const auto logit = [=](int64_t i) { return widen(logits[i]); };
      const float largest = maximum(op.classes, std::numeric_limits<float>::lowest(), logit);
      const auto gap = [=](int64_t i) { return logit(i) - largest; };
      const auto [total, gaps, squares] = moments_of(op.classes, gap);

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
