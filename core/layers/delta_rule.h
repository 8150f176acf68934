#pragma once

#include "core/layers/pass.h"

// The gated delta rule. Each value head has a state S, and for each token
//   S = exp(log_decay) S;  S += key * transpose(beta * (value - transpose(S) * key));  output = transpose(S)
//   * query.
// It is computed in its chunked form, from matrix products in float32, which LibTorch differentiates.
namespace ringtune {

inline constexpr int64_t kDeltaChunk = 64;

// Sequences lie end to end. Neighbouring value heads share a key head.
struct DeltaRuleInputs {
  Tensor query;  // [tokens, key heads, key size]; it is given a length of 1 / sqrt(key size), and the key one
                 // of 1
  Tensor key;
  Tensor value;      // [tokens, value heads, value size]
  Tensor beta;       // [tokens, value heads]
  Tensor log_decay;  // [tokens, value heads]
  Tensor states;  // [sequences, value heads, key size, value size]; undefined for sequences that start here
};

struct DeltaRuleResult {
  Tensor output;  // like the values
  Tensor states;  // after each sequence, if they were asked for
};

DeltaRuleResult gated_delta_rule(Device& device, const DeltaRuleInputs& inputs,
                                 std::span<const int64_t> lengths, bool gives_states);

// The float32 values that both passes hold at once, for each token of a whole chunk and each value head.
inline int64_t delta_rule_floats(int64_t key_size, int64_t value_size) {
  return 8 * key_size + 6 * value_size + 10 * kDeltaChunk + 2 * key_size * value_size / kDeltaChunk;
}

}  // namespace ringtune
