#pragma once

#include <string_view>

#include "core/layers/pass.h"

namespace ringtune {

// A place in a model where values are dropped. Its name keys its masks.
class DropoutSite {
 public:
  DropoutSite() = default;
  DropoutSite(std::string_view name, double probability)
      : key_(derive_key(0, name)), probability_(static_cast<float>(probability)) {}

  bool drops_in_training() const { return probability_ > 0; }
  bool is_active(const Pass& pass) const { return drops_in_training() && pass.tokens.dropout_keys.defined(); }
  // The mask, for an op that applies dropout inside its own kernel.
  DropoutMask mask(const Pass& pass) const;

  // residual + dropout(input), or without a residual dropout(input).
  Tensor operator()(const Pass& pass, const Tensor& input, const Tensor& residual = {}) const;

 private:
  // Writes dropout(from) to `to`, or adds it.
  void apply(const Pass& pass, const Tensor& from, const Tensor& to, bool add) const;

  uint64_t key_ = 0;
  float probability_ = 0;
};

}  // namespace ringtune
