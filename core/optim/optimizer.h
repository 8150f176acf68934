#pragma once

#include "core/layers/parameters.h"
#include "core/optim/adam_state.h"
#include "core/optim/grad_scaler.h"
#include "core/optim/lr_scheduler.h"
#include "core/ranks/communicator.h"

namespace ringtune {

struct Update {
  enum class Outcome {
    kApplied,
    kLossScaleLowered,  // skipped, as is normal now and then in float16
    kNotFinite,         // skipped
  };
  Outcome outcome;
  double loss;           // the mean over the step's targets
  double gradient_norm;  // before clipping
  double learning_rate;
};

// AdamW with Trainer's clipping, on the flat buffers. With shards, each rank updates its own, and its methods
// are collective.
class Optimizer {
 public:
  // The matrices or the vectors, whose moments differ in kind.
  struct Group {
    int64_t start;  // in the flat buffers
    int64_t end;
    int64_t own_start;  // this rank's moments are those of the values from here on
    AdamState moments;
  };

  Optimizer(const Compute& compute, Communicator& ranks, const Parameters& parameters,
            const OptimizerOptions& options, LrScheduler schedule, bool offloaded);

  // The size of the moments, on the rank whose shard takes the most memory.
  static int64_t state_bytes(const Parameters& parameters, const OptimizerOptions& options, int shards = 1);
  // What offloaded state takes on the device.
  static int64_t staging_bytes(const Parameters& parameters, const OptimizerOptions& options);

  // Returns what the gradient of each target's loss must be multiplied by: one float on the device.
  Tensor begin_step(double targets);
  // Applies and clears the summed gradients. This is the one place where a step waits for the device.
  Update finish_step();

  int64_t completed_updates() const { return completed_updates_; }
  float loss_scale() const { return loss_scale_.value(); }

  OptimizerProgress progress() const;
  void restore(const OptimizerProgress& progress);
  const std::array<Group, 2>& groups() const { return groups_; }

 private:
  struct StepScalars {
    float gradient_scale;
    AdamWStep matrices;
    AdamWStep vectors;  // without decay
  };

  void find_norm() const;
  void update(const Group& group, const AdamWStep* step) const;
  Update::Outcome outcome_of(double loss, double norm);

  Device& device_;
  Communicator& ranks_;
  const Parameters& parameters_;
  OptimizerOptions options_;
  LrScheduler schedule_;
  GradScaler loss_scale_;
  int64_t completed_updates_ = 0;
  double targets_ = 0;

  std::array<Group, 2> groups_;  // the vectors' moments are always float32
  Tensor levels_;                // of 8-bit moments
  Tensor norm_workspace_;
  Tensor shard_norms_;
  Tensor host_scalars_;
  Tensor scalars_;
  Tensor host_results_;
  Tensor results_;  // the gradients' norm and the loss
};

}  // namespace ringtune
