#pragma once

#include <nlohmann/json.hpp>

#include "core/checkpoint/progress.h"
#include "core/optim/optimizer_progress.h"

namespace ringtune {

struct ReportProgress {
  StepReport last;
  int64_t skipped_steps = 0;
  int64_t tokens = 0;
  double seconds = 0;
  double unlogged_loss = 0;  // summed over the steps since the last line of metrics
  int64_t unlogged_steps = 0;
  // By name: the sum of a task's own figure over those steps, and how many of them had it.
  nlohmann::ordered_json unlogged_figures = nlohmann::ordered_json::object();
  nlohmann::ordered_json last_evaluation;
  nlohmann::ordered_json best_evaluation;
};

// A checkpoint's ringtune_state.json. Rows and dropout masks follow from the step and the seeds, so it needs
// no generator's state.
struct RunState {
  int64_t step = 0;
  int64_t non_finite_steps = 0;  // consecutive ones, ending with this step
  OptimizerProgress optimizer;
  EvaluationProgress evaluation;
  ReportProgress report;
  nlohmann::ordered_json fingerprints;
  nlohmann::ordered_json options;
  std::vector<std::string> warnings;  // of this start and of earlier ones

  std::string as_text() const;
  // `place` is for messages.
  static RunState from_text(const std::string& text, const std::string& place);
};

}  // namespace ringtune
