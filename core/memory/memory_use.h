#pragma once

#include "core/memory/plan.h"

namespace ringtune {

// What each use takes at the fullest moment of a run, in bytes.
struct MemoryUse {
  int64_t weights = 0;
  int64_t trained_values = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t logits = 0;
  int64_t generation = 0;  // what it takes beyond the room that activations leave
  int64_t workspaces = 0;

  // Estimates of what a GPU spends outside tensors.
  int64_t context = 0;
  int64_t nccl = 0;
  int64_t fragmentation = 0;

  int64_t host_activations = 0;
  int64_t host_optimizer = 0;
  int64_t host_weights = 0;  // this rank's share of its node's copy

  int64_t passing() const { return activations + logits + generation; }
  int64_t tensors() const {
    return weights + trained_values + gradients + optimizer + passing() + workspaces;
  }
  int64_t total() const { return tensors() + context + nccl + fragmentation; }
  int64_t host() const { return host_activations + host_optimizer + host_weights; }
  bool fits(const MemoryLimits& limits) const { return total() <= limits.device && host() <= limits.host; }
};

MemoryUse memory_use(const MemoryNeeds& needs, const Plan& plan);
// Gives the same result much faster, from the use of this plan without its streaming.
MemoryUse memory_use(const MemoryNeeds& needs, const Plan& plan, MemoryUse unstreamed);

inline int64_t optimizer_bytes(const MemoryNeeds& needs, const Plan& plan) {
  return plan.shard_optimizer ? needs.sharded_optimizer_bytes : needs.optimizer_bytes;
}

// The most that tensors take under any of a run's plans.
inline int64_t most_tensor_bytes(const MemoryNeeds& needs, const Plan& plan,
                                 const std::vector<ShortRowPlan>& others) {
  int64_t bytes = memory_use(needs, plan).tensors();
  for (const ShortRowPlan& other : others) bytes = std::max(bytes, other.tensor_bytes);
  return bytes;
}

// What a process takes of a GPU before its first tensor: the context and NCCL's buffers.
int64_t fixed_overhead(const MemoryNeeds& needs);

}  // namespace ringtune
