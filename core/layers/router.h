#pragma once

#include "core/layers/experts.h"

namespace ringtune {

// Each token's likeliest experts, by the softmax of a router's logits.
ExpertChoice choose_experts(const Pass& pass, const Tensor& logits, int64_t per_token, bool renormalises);

// The load-balancing loss of one micro-batch. For each row it is experts * sum(f * p), where f is how often
// an expert is chosen and p its mean probability, over the row's tokens in all blocks. Taken row by row, it
// does not depend on which rows share a micro-batch or a rank.
class BalanceLoss {
 public:
  // `row_of_token` is int64, on the device.
  BalanceLoss(Tensor row_of_token, int64_t rows) : row_of_token_(std::move(row_of_token)), rows_(rows) {}

  // Notes a router's choice, unless the forward pass is over. The result is `probabilities`, and adds this
  // loss's gradient to theirs.
  Tensor observe(const Pass& pass, const Tensor& probabilities, const Tensor& chosen);
  // Ends the forward pass, and returns `weight` times the sum of the rows' losses.
  Tensor finish(double weight, const Tensor& gradient_scale);

 private:
  Tensor row_of_token_;
  int64_t rows_;
  int64_t per_token_ = 0;
  // These are float32 [rows, experts].
  Tensor choices_;
  Tensor probabilities_;
  Tensor slopes_;
};

}  // namespace ringtune
