#include "core/optim/lr_scheduler.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ringtune {

int64_t steps_from(double count_or_share, int64_t total_steps) {
  return static_cast<int64_t>(
      count_or_share < 1 ? std::ceil(count_or_share * static_cast<double>(total_steps)) : count_or_share);
}

LrScheduler::LrScheduler(const OptimizerOptions& options, int64_t total_steps)
    : peak_(options.learning_rate),
      shape_(options.lr_scheduler_type),
      warmup_steps_(shape_ == LrSchedulerType::kConstant ? 0 : steps_from(options.warmup_steps, total_steps)),
      total_steps_(total_steps) {}

double LrScheduler::after(int64_t completed_updates) const {
  const auto done = static_cast<double>(completed_updates);
  const auto warmup = static_cast<double>(warmup_steps_);
  if (done < warmup) return peak_ * done / warmup;

  const double progress = (done - warmup) / std::max(1.0, static_cast<double>(total_steps_) - warmup);
  switch (shape_) {
    case LrSchedulerType::kLinear:
      return peak_ * (1 - progress);
    case LrSchedulerType::kCosine:
    case LrSchedulerType::kCosineWithRestarts:  // of one cycle, Trainer's default
      return peak_ * (1 + std::cos(std::numbers::pi * progress)) / 2;
    case LrSchedulerType::kPolynomial:  // of power 1, down to 1e-7
      return std::lerp(peak_, std::min(peak_, 1e-7), progress);
    case LrSchedulerType::kInverseSqrt: {
      const double timescale = warmup > 0 ? warmup : 10'000;
      return peak_ / std::sqrt((done - warmup + timescale) / timescale);
    }
    case LrSchedulerType::kConstant:
    case LrSchedulerType::kConstantWithWarmup:
      break;
  }
  return peak_;
}

}  // namespace ringtune
