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

// The same for targets of which the share `smoothing` is spread over all classes.
inline Tensor smoothed_cross_entropy(Device& device, const Tensor& scores, const Targets& targets,
                                     const Tensor& gradient_scale, double smoothing) {
  if (smoothing == 0) return cross_entropy(device, scores, targets, gradient_scale);
  const Tensor labels = targets.labels.unsqueeze(1);
  const Tensor lead = scores.gather(1, labels).view(-1).sub(scores.mean(1, /*keepdim=*/false, at::kFloat));
  const Tensor losses = cross_entropy(device, scores, targets, gradient_scale);
  const Tensor moved = gradient_scale.mul(smoothing);
  scores.scatter_(1, labels, scores.gather(1, labels).add_(moved));
  scores.sub_(moved.div(scores.size(1)).to(scores.scalar_type()));
  return losses.add_(lead, smoothing);
}

}  // namespace ringtune
