#pragma once

#include <algorithm>
#include <chrono>

#include "core/batching/batch_sampler.h"
#include "core/optim/lr_scheduler.h"
#include "core/options/checkpoint_options.h"

namespace ringtune {

// When a run writes a checkpoint of its own accord.
class SavePolicy {
 public:
  SavePolicy(const CheckpointOptions& options, const BatchSampler& batches)
      : strategy_(options.save_strategy),
        interval_(strategy_ == SaveStrategy::kEpoch
                      ? batches.steps_per_epoch()
                      : std::max<int64_t>(1, steps_from(options.save_steps, batches.total_steps()))),
        minutes_(options.save_minutes) {}

  bool saves_at_all() const { return strategy_ != SaveStrategy::kNever || minutes_; }
  bool is_due(int64_t step, bool is_best, bool is_last) const {
    if (strategy_ == SaveStrategy::kNever) return false;
    return is_last || (strategy_ == SaveStrategy::kBest ? is_best : step % interval_ == 0);
  }
  // The fewest checkpoints that a run of `steps` writes.
  int64_t count_in(int64_t steps) const {
    if (strategy_ == SaveStrategy::kNever || strategy_ == SaveStrategy::kBest) return saves_at_all() ? 1 : 0;
    return (steps + interval_ - 1) / interval_;
  }

  // Whether save_minutes have passed. Clocks differ, so only one rank may be asked.
  bool is_time() const { return minutes_ && Minutes(Clock::now() - saved_).count() >= *minutes_; }
  void restart_clock() { saved_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;
  using Minutes = std::chrono::duration<double, std::ratio<60>>;

  SaveStrategy strategy_;
  int64_t interval_;
  std::optional<double> minutes_;
  Clock::time_point saved_ = Clock::now();
};

}  // namespace ringtune
