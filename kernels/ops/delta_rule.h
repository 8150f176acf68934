#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// Up to DeltaRule::kChunk tokens of one sequence.
struct DeltaChunk {
  int64_t first_token;
  int64_t tokens;
  int64_t sequence;
};

// Neighbouring value heads share a key head.
struct DeltaHeads {
  int64_t keys;
  int64_t key_size;
  int64_t values;
  int64_t value_size;

  RINGTUNE_HOST_DEVICE int64_t key_width() const { return keys * key_size; }
  RINGTUNE_HOST_DEVICE int64_t value_width() const { return values * value_size; }
  RINGTUNE_HOST_DEVICE int64_t fused_width() const { return 2 * key_width() + value_width(); }
  RINGTUNE_HOST_DEVICE int64_t state_floats() const { return key_size * value_width(); }
};

// One stage of the gated delta rule, in its chunked form. Each value head has a state S, and for each token
//   S *= exp(log_decay)
//   S += key * transpose(beta * (value - transpose(S) * key))
//   output = transpose(S) * query
// where the key is first given a length of 1, and the query one of 1 / sqrt(key_size).
// The forward pass runs the first two stages, and the backward pass the other two.
struct DeltaRule {
  static constexpr const char* kName = "delta_rule";
  static constexpr int kChunk = 64;
  // A scan treats the columns of a value head independently, so they are shared out in slices this wide.
  static constexpr int kSlice = 32;
  enum class Stage { kPrepare, kScan, kScanBackward, kGradients };

  Stage stage;
  DType dtype;
  DeltaHeads heads;
  const DeltaChunk* chunks;
  const int64_t* first_chunks;  // of each sequence, and then the number of chunks
  int64_t tokens;
  int64_t sequences;
  int64_t chunk_count;
  const void* qkv;         // [tokens, fused_width]
  const float* beta;       // [tokens, value heads]
  const float* log_decay;  // [tokens, value heads]
  float* saved;            // [tokens, saved_floats], kept from the first stage to the last
  float* scratch;          // [tokens, scratch_floats], kept from one stage of a pass to the next
  float* states;           // [boundaries, state_floats]: those between the chunks of a sequence

  // The forward pass. The states are [sequences, value heads, key_size, value_size], and may be null.
  void* output = nullptr;  // [tokens, value_width]
  const float* first_states = nullptr;
  float* last_states = nullptr;

  // The backward pass, for sequences that start from a state of zeros.
  const void* grad_output = nullptr;
  void* grad_qkv = nullptr;
  float* grad_beta = nullptr;
  float* grad_log_decay = nullptr;
  float* grad_states = nullptr;

  RINGTUNE_HOST_DEVICE bool is_backward() const { return stage >= Stage::kScanBackward; }
  RINGTUNE_HOST_DEVICE bool is_scan() const { return stage == Stage::kScan || stage == Stage::kScanBackward; }
  RINGTUNE_HOST_DEVICE int64_t boundaries() const { return chunk_count - sequences; }
  RINGTUNE_HOST_DEVICE int64_t slices() const { return divide_up(heads.value_size, kSlice); }
  // A scan has a task for each slice of each sequence, and the others one for each key head of each chunk.
  RINGTUNE_HOST_DEVICE int64_t tasks() const {
    return is_scan() ? sequences * heads.values * slices() : chunk_count * heads.keys;
  }

  // These count, for each token, the matrices that delta_rule_stages.h cuts from the two workspaces.
  RINGTUNE_HOST_DEVICE int64_t saved_by_key_head() const { return 2 * heads.key_size + 2 + kChunk; }
  RINGTUNE_HOST_DEVICE int64_t saved_by_value_head() const {
    return heads.value_size + 1 + 3 * int64_t{kChunk};
  }
  RINGTUNE_HOST_DEVICE int64_t saved_floats() const {
    return heads.keys * saved_by_key_head() + heads.values * saved_by_value_head();
  }
  RINGTUNE_HOST_DEVICE int64_t scratch_by_key_head() const {
    return is_backward() ? 3 * heads.key_size + 2 + 4 * int64_t{kChunk} : 0;
  }
  RINGTUNE_HOST_DEVICE int64_t scratch_by_value_head() const {
    return (is_backward() ? 3 : 1) * heads.value_size;
  }
  RINGTUNE_HOST_DEVICE int64_t scratch_floats() const {
    return heads.keys * scratch_by_key_head() + heads.values * scratch_by_value_head();
  }
};

}  // namespace ringtune
