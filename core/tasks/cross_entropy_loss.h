#pragma once

#include "core/tasks/packed_batch.h"

namespace ringtune {

// The arguments and the result are those of Task::losses.
inline Tensor cross_entropy(Device& device, const Tensor& scores, const Targets& targets,
                            const Tensor& gradient_scale, float logit_cap = 0) {
  Tensor losses = device.empty({scores.size(0)}, at::kFloat);
  device.run(CrossEntropy{.dtype = dtype_of(scores),
                          .logits = scores.data_ptr(),
                          .labels = targets.labels.const_data_ptr<int64_t>(),
                          .gradient_scale = gradient_scale.const_data_ptr<float>(),
                          .losses = losses.data_ptr<float>(),
                          .rows = scores.size(0),
                          .classes = scores.size(1),
                          .stride = scores.stride(0),
                          .inverse_cap = logit_cap > 0 ? 1 / logit_cap : 0});
  return losses;
}

}  // namespace ringtune
