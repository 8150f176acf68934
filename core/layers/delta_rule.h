#pragma once

#include "core/layers/pass.h"

// The gated delta rule of kernels/ops/delta_rule.h, with its backward pass.
namespace ringtune {

// Sequences lie end to end.
struct DeltaRuleInputs {
  DeltaHeads heads;
  Tensor qkv;        // [tokens, fused_width]
  Tensor beta;       // float32 [tokens, value heads]
  Tensor log_decay;  // the same
  Tensor states;     // float32 [sequences, value heads, ...]; only while generating, from the second step on
};

struct DeltaRuleResult {
  Tensor output;  // [tokens, value_width]
  Tensor states;  // after each sequence, if they were asked for
};

// `offsets` say where each sequence starts, and where the last one ends.
DeltaRuleResult gated_delta_rule(Device& device, const DeltaRuleInputs& inputs,
                                 std::span<const int32_t> offsets, bool gives_states);

// What the backward pass holds for each token, besides its operands and results.
int64_t delta_rule_bytes(const DeltaHeads& heads);

}  // namespace ringtune
