#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ringtune {

enum class EvalStrategy { kAuto, kNever, kSteps, kEpoch };

struct EvaluationOptions {
  double eval_split = 0;  // the share of the training rows that is held out
  EvalStrategy eval_strategy = EvalStrategy::kAuto;
  std::optional<double> eval_steps;  // below 1: a share of all steps
  bool eval_on_start = false;
  std::optional<bool> predict_with_generate;
  bool load_best_model_at_end = false;
  std::string metric_for_best_model;
  std::optional<bool> greater_is_better;
  std::optional<int64_t> early_stopping_patience;
  double early_stopping_threshold = 0;
};

}  // namespace ringtune
