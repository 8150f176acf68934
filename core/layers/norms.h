#pragma once

#include "core/layers/dropout.h"
#include "core/layers/weight.h"

namespace ringtune {

// `residual` is a norm's input again. A residual connection that starts from it has its gradient added inside
// the norm's backward kernel.
struct NormFork {
  Tensor normed;
  Tensor residual;
};

// RMSNorm over each row.
struct RmsNorm {
  const Weight* gain;  // null for a norm without one
  double epsilon;
  float gain_offset = 0;  // Gemma's files, for one, hold each gain less 1

  // `room` is the input_room of the linear layer that follows.
  NormFork fork(const Pass& pass, const Tensor& input, int64_t room = 0) const {
    return normalise(pass, input, room, {});
  }
  // The result is added to `residual` when there is one.
  Tensor operator()(const Pass& pass, const Tensor& input, const Tensor& residual = {}) const {
    return normalise(pass, input, 0, residual).normed;
  }

  NormFork normalise(const Pass& pass, const Tensor& input, int64_t room, const Tensor& residual) const;
};

class LayerNorm {
 public:
  LayerNorm(const Weight& gain, const Weight* bias, double epsilon)
      : gain_(gain), bias_(bias), epsilon_(static_cast<float>(epsilon)) {}

  NormFork fork(const Pass& pass, const Tensor& input) const { return normalise(pass, input, {}, {}); }
  Tensor operator()(const Pass& pass, const Tensor& input) const { return fork(pass, input).normed; }
  // norm(residual + dropout(branch)) in one kernel. The sum takes the place of `branch`.
  Tensor of_sum(const Pass& pass, const Tensor& residual, const Tensor& branch,
                const DropoutSite& dropout = {}) const {
    return normalise(pass, branch, residual, dropout.mask(pass)).normed;
  }

 private:
  NormFork normalise(const Pass& pass, const Tensor& input, const Tensor& residual,
                     DropoutMask dropout) const;

  const Weight& gain_;
  const Weight* bias_;  // may be null
  float epsilon_;
};

}  // namespace ringtune
