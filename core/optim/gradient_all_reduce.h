#pragma once

#include "core/layers/parameters.h"
#include "core/options/optimizer_options.h"
#include "core/ranks/communicator.h"

namespace ringtune {

// Sums a step's gradients and its loss over the ranks. It allocates nothing then, so no rank can run out of
// memory while the others wait. With shards, a rank gets only the sums of its own.
class GradientAllReduce {
 public:
  static int64_t bytes(const Parameters& parameters, AllReduceDtype dtype, int ranks);

  GradientAllReduce(Device& device, Communicator& ranks, const Parameters& parameters, AllReduceDtype dtype);

  void operator()() const;

 private:
  void sum(const Tensor& values) const;
  void sum_in_bfloat16() const;

  Communicator& ranks_;
  const Parameters& parameters_;
  Tensor rounded_;  // one piece of the gradients; empty when they travel in float32
};

}  // namespace ringtune
