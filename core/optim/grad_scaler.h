#pragma once

#include "core/optim/optimizer_progress.h"

namespace ringtune {

// Float16 gradients underflow unless the loss is scaled up, and overflow when it is scaled too far. The
// numbers are those of PyTorch's GradScaler. Ranks agree without talking, since each judges the summed
// gradient.
class GradScaler {
 public:
  explicit GradScaler(bool enabled) : enabled_(enabled), value_(enabled ? 65536 : 1) {}

  float value() const { return value_; }

  void save_to(OptimizerProgress& progress) const {
    if (!enabled_) return;
    progress.loss_scale = value_;
    progress.clean_steps = successes_;
  }

  // A run may resume in another dtype.
  void restore(const OptimizerProgress& progress) {
    if (!enabled_) return;
    value_ = progress.loss_scale.value_or(value_);
    successes_ = progress.clean_steps;
  }

  void note_success() {
    if (enabled_ && ++successes_ % kGrowthInterval == 0) value_ *= 2;
  }

  // Lowers the scale after an overflow. Returns false when the scale cannot have been the cause.
  bool back_off() {
    successes_ = 0;
    if (value_ <= 1) return false;
    value_ /= 2;
    return true;
  }

 private:
  static constexpr int64_t kGrowthInterval = 2000;

  bool enabled_;
  float value_;
  int64_t successes_ = 0;
};

}  // namespace ringtune
