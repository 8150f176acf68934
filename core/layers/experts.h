#pragma once

#include "core/layers/linear.h"

// The experts of a mixture. Tokens are sorted by expert on the device, so that each of the two matrices takes
// one grouped product, and the host never waits to learn who goes where.
namespace ringtune {

// For each token, its experts (int64) and their weights (float32). Both are [tokens, experts per token].
struct ExpertChoice {
  Tensor experts;
  Tensor weights;
};

// Each expert is down(activation(gate(x)) * up(x)).
struct Experts {
  const Linear& gate_up_proj;
  const Linear& down_proj;
  GluActivation activation;
  int64_t per_token;

  // The weighted sum of each token's experts.
  Tensor operator()(const Pass& pass, const Tensor& input, const ExpertChoice& choice) const;
  Cost cost() const;
};

// scale * B A for each expert, in float32. The layer has an adapter.
Tensor lora_change_of_experts(const Linear& layer);

}  // namespace ringtune
