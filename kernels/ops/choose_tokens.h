#pragma once

#include <cmath>

#include "kernels/ops/random.h"

namespace ringtune {

// A row without enough possible tokens has a score of minus infinity in its other places. A row whose logits
// hold NaN or infinity, or no possible token, has a score of NaN in all.
struct TokenChoice {
  float score;
  int32_t token;
};

struct Sampling {
  double temperature;
  double top_p;
  double min_p;
  int64_t top_k;  // 0: all. Tokens that tie with the k-th stay in
};

// From each row's logits to its best tokens, or to one that is drawn. Only these need to leave the device.
struct ChooseTokens {
  static constexpr const char* kName = "choose_tokens";
  // A row's lists, which apply in this order. Forced tokens get a score of 0, and all others are forbidden.
  enum List : uint8_t { kPenalised, kForced, kForbidden, kLists };

  DType dtype;
  const void* logits;      // [rows, vocabulary]
  float* scores;           // [rows, vocabulary], to work in
  const int32_t* lists;    // of tokens, end to end. No list has a token twice
  const int32_t* offsets;  // [rows * kLists + 1], where each list starts
  const uint64_t* keys;    // [rows], or null. With keys, the first choice's token is sampled
  TokenChoice* choices;    // [rows, count]: the highest score first, and of equals the lowest token
  int64_t logits_stride;   // elements from one row to the next
  int64_t rows;
  int32_t vocabulary;
  int32_t count;
  bool normalises;  // the logits first become log probabilities
  float repetition_penalty;
  Sampling sampling;
};

RINGTUNE_HOST_DEVICE float penalised(float score, float penalty) {
  return score < 0 ? score * penalty : score / penalty;
}

// A token's probability over that of the likeliest.
RINGTUNE_HOST_DEVICE float sampling_weight(float score, float best, double temperature) {
  return static_cast<float>(::exp((static_cast<double>(score) - best) / temperature));
}

// Sampling by an exponential race: each token waits a random time at the rate of its weight, and the fastest
// is drawn. Unlike a search in cumulative probabilities, it rarely draws another token when the scores are
// rounded differently, as they are in another batch.
RINGTUNE_HOST_DEVICE double speed_in_race(float weight, uint64_t key, int32_t token) {
  const double uniform = (static_cast<double>(derive_key(key, token) >> 12U) + 0.5) * 0x1p-52;
  return weight / -::log(uniform);
}

}  // namespace ringtune
