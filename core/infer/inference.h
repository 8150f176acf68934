#pragma once

#include <c10/core/GradMode.h>

#include "core/batching/micro_batches.h"
#include "core/layers/model.h"
#include "core/memory/plan.h"
#include "core/tasks/task.h"

namespace ringtune {

// A loaded model, run without dropout or gradients.
struct Inference {
  const Compute& compute;
  const Model& model;
  const Task& task;
  const Plan& plan;  // may become leaner between calls

  std::vector<MicroBatch> split(std::span<const Example> examples) const {
    return micro_batches(addresses_of(examples), plan, compute.attention);
  }
  // The hidden states of the batch's targets.
  Tensor states(const PackedBatch& batch) const {
    const c10::NoGradGuard keep_nothing;
    return model.hidden_states(compute, batch.streams, {.mlp_tile_tokens = plan.mlp_tile_tokens})
        .index_select(0, batch.targets.positions);
  }
  Tensor scores(const Tensor& states) const {
    const c10::NoGradGuard keep_nothing;
    return task.scores(model, compute, states);
  }
  // The scores of all the batch's targets: float32, on the host.
  Tensor host_scores(const PackedBatch& batch) const {
    return compute.device.download(scores(states(batch)).to(at::kFloat));
  }
};

}  // namespace ringtune
