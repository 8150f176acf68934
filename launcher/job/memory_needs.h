#pragma once

#include "core/memory/plan.h"
#include "core/options/optimizer_options.h"
#include "core/options/peft_options.h"
#include "launcher/job/device_spec.h"
#include "launcher/job/job_weights.h"

namespace ringtune {

// These turn a job into what the planner takes.

// The options that decide what is trained and how. Remedies for a lack of memory try others than the job's
// own.
struct TrainingMethod {
  PeftOptions peft;
  OptimizerOptions optimizer;

  explicit TrainingMethod(const FrozenOptions& options)
      : peft(options.peft()), optimizer(options.optimizer()) {}
};

MemoryNeeds memory_needs(const Job& job, const JobWeights& weights, const DeviceSpec& device);

// For training, from config.json alone: the job's model is declared anew, as `method` would have it.
MemoryNeeds memory_needs_without_weights(const Job& job, const TrainingMethod& method,
                                         const DeviceSpec& device);

PlanChoices plan_choices(const MemoryOptions& memory, const OptimizerOptions& optimizer);
PlanChoices plan_choices(const FrozenOptions& options);

// What a plan may fill, of the memory that is `free`.
MemoryLimits memory_limits(const FrozenOptions& options, const MemoryNeeds& needs, const MemoryLimits& free);

}  // namespace ringtune
