#pragma once

#include <string_view>

#include "kernels/ops/dtype.h"

// A counter-based generator: a random number is a hash of what it is for. It is therefore the same on any
// device and rank and under recomputation, and there is no state to save.
namespace ringtune {

// The key of a sub-stream. The mixing constants are SplitMix64's.
RINGTUNE_HOST_DEVICE uint64_t derive_key(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

inline uint64_t derive_key(uint64_t key, std::string_view name) {
  for (const unsigned char letter : name) key = derive_key(key, letter);
  return key;
}

// Two rounds of MurmurHash3's finaliser, one per half of the key. 32-bit arithmetic vectorises everywhere.
RINGTUNE_HOST_DEVICE uint32_t random_bits(uint64_t key, uint32_t counter) {
  const auto scramble = [](uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35;
    return bits ^ (bits >> 16);
  };
  return scramble(scramble(counter ^ static_cast<uint32_t>(key)) + static_cast<uint32_t>(key >> 32));
}

// A uniform random number in [0, 1).
RINGTUNE_HOST_DEVICE float random_unit(uint64_t key, uint32_t counter) {
  return static_cast<float>(static_cast<int32_t>(random_bits(key, counter) >> 8)) * 0x1p-24F;
}

}  // namespace ringtune
