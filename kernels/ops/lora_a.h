#pragma once

#include "kernels/ops/dropout.h"

// LoRA's first product, A(dropout(input)), for adapters that share an input. Each has its own mask. No
// dropped copy of the input is ever stored: the forward op leaves a bit for each value, and the backward ops
// read it.
namespace ringtune {

inline constexpr int kMostFusedAdapters = 4;

struct FusedAdapters {
  static constexpr int kMaskBits = 32;

  DType dtype;
  uint32_t* masks;  // [count, tokens, mask_words]; bit i of word w is set if column 32 w + i survives
  int64_t tokens;
  int64_t width;           // of the input
  int64_t input_stride;    // elements from one token to the next; the input's gradient is dense
  int64_t reduced_stride;  // the same, for the ranks or their gradient
  float probability;
  int count;
  // Where each adapter starts among the stacked ranks, and where the last ends.
  int first_ranks[kMostFusedAdapters + 1];  // NOLINT(modernize-avoid-c-arrays): device code reads it

  RINGTUNE_HOST_DEVICE int total_rank() const { return first_ranks[count]; }
  RINGTUNE_HOST_DEVICE float boost() const { return 1 / (1 - probability); }
  RINGTUNE_HOST_DEVICE int64_t mask_words() const { return divide_up(width, kMaskBits); }
  RINGTUNE_HOST_DEVICE uint32_t* mask_of(int adapter, int64_t token) const {
    return masks + (adapter * tokens + token) * mask_words();
  }
};

// It drops what the Dropout op would with the same keys.
struct LoraAForward {
  static constexpr const char* kName = "lora_a_forward";
  FusedAdapters adapters;
  const void* input;  // [tokens, width]
  const void* a;      // [total_rank, width]
  void* reduced;      // [tokens, total_rank]
  const uint64_t* token_keys;
  uint64_t module_keys[kMostFusedAdapters];  // NOLINT(modernize-avoid-c-arrays)
};

// grad_a += transpose(grad_reduced) * dropout(input), in a fixed order.
struct LoraAWeightGradient {
  static constexpr const char* kName = "lora_a_weight_gradient";
  static constexpr int64_t kPartTokens = 1024;

  FusedAdapters adapters;
  const void* input;
  const void* grad_reduced;
  float* part_sums;  // [parts, total_rank, width], which only a GPU needs
  float* grad_a;     // [total_rank, width]

  RINGTUNE_HOST_DEVICE int64_t parts() const { return divide_up(adapters.tokens, kPartTokens); }
};

// grad_input = the sum over the adapters of dropout(grad_reduced * A)
struct LoraAInputGradient {
  static constexpr const char* kName = "lora_a_input_gradient";
  FusedAdapters adapters;
  const void* grad_reduced;
  const void* a;
  void* grad_input;  // [tokens, width]
  bool add_to_output;
};

}  // namespace ringtune
