#include "core/train/evaluation_policy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/optim/lr_scheduler.h"
#include "core/options/checkpoint_options.h"
#include "core/options/output_options.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

void reject_need_for_rows(const EvaluationOptions& options, SaveStrategy save_strategy) {
  const bool is_scheduled =
      options.eval_strategy == EvalStrategy::kSteps || options.eval_strategy == EvalStrategy::kEpoch;
  for (const auto& [name, is_set] :
       {std::pair("eval_strategy", is_scheduled),
        {"eval_steps", options.eval_steps && options.eval_strategy == EvalStrategy::kAuto},
        {"eval_on_start", options.eval_on_start},
        {"load_best_model_at_end", options.load_best_model_at_end},
        {"save_strategy best", save_strategy == SaveStrategy::kBest},
        {"early_stopping_patience", options.early_stopping_patience.has_value()}}) {
    if (is_set)
      reject("{} needs rows to evaluate on. Pass eval_file, or hold some out with eval_split.", name);
  }
}

int64_t interval_of(const EvaluationOptions& options, double logging_steps, const BatchSampler& batches) {
  if (options.eval_strategy == EvalStrategy::kNever) return batches.total_steps();
  const bool by_steps = options.eval_strategy == EvalStrategy::kSteps ||
                        (options.eval_strategy == EvalStrategy::kAuto && options.eval_steps);
  if (!by_steps) return batches.steps_per_epoch();
  return std::max<int64_t>(1, steps_from(options.eval_steps.value_or(logging_steps), batches.total_steps()));
}

const Metric& find_metric(std::span<const Metric> metrics, const std::string& asked) {
  std::string name = asked.empty() ? "loss" : asked;
  if (name.starts_with("eval_")) name.erase(0, 5);
  std::vector<std::string_view> known;
  for (const Metric& metric : metrics) {
    if (metric.name == name || (metric.other_name == name && !name.empty())) return metric;
    known.push_back(metric.name);
  }
  reject("metric_for_best_model is \"{}\", which this job does not measure. Choose from {}.", asked,
         fmt::join(known, ", "));
}

}  // namespace

EvaluationPolicy::EvaluationPolicy(const FrozenOptions& options, const BatchSampler& batches,
                                   std::span<const Metric> metrics, EvaluationProgress progress)
    : options_(options.evaluation()), last_step_(batches.total_steps()), progress_(progress) {
  if (metrics.empty()) {
    reject_need_for_rows(options_, options.checkpoint().save_strategy);
    return;
  }
  interval_ = interval_of(options_, options.output().logging_steps, batches);
  const Metric& chosen = find_metric(metrics, options_.metric_for_best_model);
  metric_ = fmt::format("eval_{}", chosen.name);
  greater_is_better_ = options_.greater_is_better.value_or(chosen.greater_is_better);
}

Verdict EvaluationPolicy::record(int64_t step, std::optional<double> value) {
  progress_.last_step = step;
  if (!value) return {};
  const double score = greater_is_better_ ? *value : -*value;
  const double gain = progress_.best_score ? score - *progress_.best_score : INFINITY;
  const bool is_best = std::isfinite(score) && gain > 0;
  if (is_best) progress_.best_score = score;
  progress_.without_improvement =
      is_best && gain > options_.early_stopping_threshold ? 0 : progress_.without_improvement + 1;
  return {.is_best = is_best, .stops = has_stopped()};
}

}  // namespace ringtune
