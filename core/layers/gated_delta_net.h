#pragma once

#include "core/layers/block_cost.h"
#include "core/layers/norms.h"

namespace ringtune {

// What lies between the projections of a Gated DeltaNet layer: a short causal convolution, the gated delta
// rule, and a gated norm. Both the convolution and the state start again with each sequence.
struct GatedDeltaNet {
  std::string module;
  DeltaHeads heads;
  const Weight& conv1d;  // [fused_width, 1, taps]
  const Weight& a_log;
  const Weight& dt_bias;
  RmsNorm norm;

  // `rates` has each value head's b, which says how much a token writes, and then its a, which says how much
  // it forgets. Only the inputs are kept for the backward pass.
  Tensor operator()(const Pass& pass, const Tensor& qkv, const Tensor& gate, const Tensor& rates) const;
  BlockCost cost() const;
};

}  // namespace ringtune
