#pragma once

#include "core/memory/plan.h"

namespace ringtune {

// An estimate of the time that a token takes, counted in multiplications. It ranks plans, and tells how long
// a run takes.
struct StepTime {
  double products = 0;  // and the other work that no plan can avoid
  double recomputation = 0;
  double tiling = 0;
  double small_passes = 0;  // products of few rows run below their full rate
  double expansion = 0;
  double offloading = 0;
  double streaming = 0;   // waiting for weights
  double reluctance = 0;  // to stream or to shard

  double total() const {
    return products + recomputation + tiling + small_passes + expansion + offloading + streaming + reluctance;
  }
};

StepTime step_time(const MemoryNeeds& needs, const Plan& plan);

// The same estimate, at the device's rates.
inline double seconds_per_token(const MemoryNeeds& needs, const Plan& plan) {
  return 2 * step_time(needs, plan).total() / needs.rates.flops;
}

}  // namespace ringtune
