#pragma once

#include "kernels/ops/random.h"

namespace ringtune {

// Dropout inside another op. It drops what the Dropout op would with the same keys.
struct DropoutMask {
  const uint64_t* token_keys = nullptr;  // not read when the probability is 0
  uint64_t module_key = 0;
  float probability = 0;
};

// In attention, a head's dropout key is its token's, xor the head's number times this.
inline constexpr int64_t kAttentionHeadKeyStep = 0x100'0000'0001;

// output = input * mask / (1 - probability). The backward pass is the same op with the same keys.
struct Dropout {
  static constexpr const char* kName = "dropout";
  DType dtype;
  const void* input;           // [tokens, width]
  void* output;                // may be `input`
  const uint64_t* token_keys;  // [tokens], each derived from seed, step, row and position
  int64_t tokens;
  int64_t width;
  uint64_t module_key;
  float probability;
  bool add_to_output;
};

RINGTUNE_HOST_DEVICE bool survives_dropout(uint64_t key, int64_t column, float probability) {
  return random_unit(key, static_cast<uint32_t>(column)) >= probability;
}

}  // namespace ringtune
