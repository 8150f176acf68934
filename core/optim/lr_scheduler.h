#pragma once

#include "core/options/optimizer_options.h"

namespace ringtune {

// The learning rate schedules of transformers' Trainer.
class LrScheduler {
 public:
  LrScheduler(const OptimizerOptions& options, int64_t total_steps);

  int64_t warmup_steps() const { return warmup_steps_; }
  // With warm-up, the first update's rate is 0.
  double after(int64_t completed_updates) const;

 private:
  double peak_;
  LrSchedulerType shape_;
  int64_t warmup_steps_;
  int64_t total_steps_;
};

// For options that are a number of steps, or below 1 a share of all steps.
int64_t steps_from(double count_or_share, int64_t total_steps);

}  // namespace ringtune
