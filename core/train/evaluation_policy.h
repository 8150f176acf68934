#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/batching/batch_sampler.h"
#include "core/checkpoint/progress.h"
#include "core/metrics/metric.h"
#include "core/options/evaluation_options.h"
#include "core/options/frozen_options.h"

namespace ringtune {

// When a run evaluates, which evaluation is its best, and when it stops early.
class EvaluationPolicy {
 public:
  // `metrics` are those that the job's evaluations give: none if it has no rows to evaluate on. Rejects
  // options that ask for an evaluation without rows, or for another metric.
  EvaluationPolicy(const FrozenOptions& options, const BatchSampler& batches, std::span<const Metric> metrics,
                   EvaluationProgress progress = {});

  // Whether the step is to be evaluated, and has not been yet.
  bool is_owed(int64_t step) const {
    return interval_ > 0 && (step % interval_ == 0 || step == last_step_) && progress_.last_step < step;
  }
  // The name of the metric that decides which evaluation is the best, with its eval_ prefix.
  const std::string& metric() const { return metric_; }
  // Without a value, the evaluation counts for nothing.
  Verdict record(int64_t step, std::optional<double> value);
  bool evaluates_on_start() const { return options_.eval_on_start; }
  bool keeps_best() const { return options_.load_best_model_at_end; }
  bool has_best() const { return progress_.best_score.has_value(); }
  bool has_stopped() const {
    return progress_.without_improvement >= options_.early_stopping_patience.value_or(INT64_MAX);
  }
  const EvaluationProgress& progress() const { return progress_; }

 private:
  EvaluationOptions options_;
  int64_t last_step_;
  int64_t interval_ = 0;
  std::string metric_;
  bool greater_is_better_ = false;
  EvaluationProgress progress_;
};

}  // namespace ringtune
