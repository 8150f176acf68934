#pragma once

#include <cstdint>
#include <optional>

#include "core/metrics/preference_figures.h"

namespace ringtune {

// The figures of one optimiser step, over all ranks.
struct StepReport {
  int64_t step = 0;  // from 1
  double epoch = 0;
  double loss = 0;
  double gradient_norm = 0;
  double learning_rate = 0;
  float loss_scale = 1;
  bool skipped = false;
  int64_t tokens = 0;
  double seconds = 0;
  int64_t peak_bytes = 0;          // on this rank, so far
  int64_t driver_allocations = 0;  // on this rank too, and counted only for a profile
  NamedFigures figures;            // the task's own
};

// What a run remembers of its evaluations.
struct EvaluationProgress {
  int64_t last_step = 0;             // the last step that was evaluated
  std::optional<double> best_score;  // the metric, negated if less is better
  int64_t without_improvement = 0;
};

// What follows from an evaluation during training.
struct Verdict {
  bool is_best = false;
  bool stops = false;
};

}  // namespace ringtune
