#pragma once

#include <gtest/gtest.h>

#include "core/layers/pass.h"

namespace ringtune {

// Float32 values from -1 to 1, the same for the same key.
inline Tensor random_tensor(Device& device, at::IntArrayRef shape, uint64_t key) {
  Tensor tensor = device.empty(shape, at::kFloat);
  for (int64_t index = 0; index < tensor.numel(); ++index)
    tensor.data_ptr<float>()[index] = static_cast<float>(derive_key(key, index) % 2001) / 1000 - 1;
  return tensor;
}

// By the norm of the difference, relative to that of `expected`.
inline testing::AssertionResult is_close(const Tensor& found, const Tensor& expected,
                                         double tolerance = 1e-5) {
  if (!found.defined() || found.sizes() != expected.sizes())
    return testing::AssertionFailure() << "it is undefined, or has another shape";
  const Tensor exact = expected.detach().to(at::kDouble);
  const auto error = found.detach().to(at::kDouble).sub(exact).norm().div(exact.norm()).item<double>();
  if (error <= tolerance) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the relative error is " << error;
}

}  // namespace ringtune
