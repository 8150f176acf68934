#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// What one row of logits says of its label.
struct TokenScore {
  float log_probability;
  float entropy;
  float mean_logit;
  float is_best;             // 1 if no logit is above the label's, and otherwise 0
  float log_sum_of_squares;  // of the probabilities
};

// Reads the logits, and leaves them as they are.
struct ScoreTokens {
  static constexpr const char* kName = "score_tokens";
  DType dtype;
  const void* logits;     // [rows, stride], all finite
  const int64_t* labels;  // [rows], each in [0, classes)
  TokenScore* scores;     // [rows]
  int64_t rows;
  int64_t classes;
  int64_t stride;
};

}  // namespace ringtune
