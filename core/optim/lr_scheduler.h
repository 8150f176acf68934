#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/options/optimizer_options.h"

namespace ringtune {

// The learning rate schedules of transformers' Trainer.
class LrScheduler {
 public:
  // Rejects lr_scheduler_kwargs that the schedule does not take, or lacks.
  LrScheduler(const OptimizerOptions& options, int64_t total_steps);

  int64_t warmup_steps() const { return warmup_steps_; }
  // With warm-up, the first update's rate is 0.
  double after(int64_t completed_updates) const;

 private:
  void take_arguments(const std::vector<std::string>& entries);
  double argument(const char* name, double otherwise) const;
  double warming_up(double done) const;
  double cosine(double progress) const;
  double stable_then_decaying(double after_warmup) const;

  double peak_;
  LrSchedulerType shape_;
  int64_t warmup_steps_;
  int64_t total_steps_;
  std::map<std::string, std::string> arguments_;
  double floor_ = 0;  // as a share of the peak
};

// For options that are a number of steps, or below 1 a share of all steps.
int64_t steps_from(double count_or_share, int64_t total_steps);

}  // namespace ringtune
