#pragma once

#include <cstdint>
#include <optional>

namespace ringtune {

// What the optimiser remembers from step to step, besides tensors.
struct OptimizerProgress {
  int64_t completed_updates = 0;    // the place in the schedule
  std::optional<float> loss_scale;  // in float16
  int64_t clean_steps = 0;          // since the scale was last lowered
};

}  // namespace ringtune
