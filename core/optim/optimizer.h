#pragma once

#include "core/layers/parameters.h"
#include "core/optim/adam_state.h"
#include "core/optim/grad_scaler.h"
#include "core/optim/lr_scheduler.h"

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

// AdamW with Trainer's clipping, on the flat buffers.
class Optimizer {
 public:
  Optimizer(const Compute& compute, const Parameters& parameters, const OptimizerOptions& options,
            LrScheduler schedule, bool offloaded);

  static int64_t state_bytes(const Parameters& parameters, const OptimizerOptions& options);
  // What offloaded state takes on the device.
  static int64_t staging_bytes(const Parameters& parameters, const OptimizerOptions& options);

  // Returns what the gradient of each target's loss must be multiplied by: one float on the device.
  Tensor begin_step(int64_t targets);
  // Applies and clears the summed gradients. This is the one place where a step waits for the device.
  Update finish_step();

  int64_t completed_updates() const { return completed_updates_; }
  float loss_scale() const { return loss_scale_.value(); }

  OptimizerProgress progress() const;
  void restore(const OptimizerProgress& progress);
  // The moments that hold the parameter's state, and the index of its first value in them.
  std::pair<const AdamState&, int64_t> moments_of(const Parameter& parameter) const;
  // Call this before saved moments are written into the optimiser.
  void prepare_to_load() const { matrix_moments_.zero_under_any_scale(); }

 private:
  struct StepScalars {
    float gradient_scale;
    AdamWStep matrices;
    AdamWStep vectors;  // without decay
  };

  void update_range(int64_t start, const AdamState& moments, const AdamWStep* step) const;
  Update::Outcome outcome_of(double loss, double norm);

  Device& device_;
  const Parameters& parameters_;
  OptimizerOptions options_;
  LrScheduler schedule_;
  GradScaler loss_scale_;
  int64_t completed_updates_ = 0;
  int64_t targets_ = 0;

  AdamState matrix_moments_;
  AdamState vector_moments_;  // always float32
  Tensor levels_;             // of 8-bit moments
  Tensor norm_workspace_;
  Tensor host_scalars_;
  Tensor scalars_;
  Tensor host_results_;
  Tensor results_;  // the gradients' norm and the loss
};

}  // namespace ringtune
