#pragma once

#include <memory>

#include "core/layers/frozen_weight.h"

namespace ringtune {

// A weight whose products are in FP8. Each token has its own scale, so a result does not depend on the
// micro-batch. Tensor cores take FP8 in one layout only, so the backward pass has a transposed matrix.
class Fp8Weight final : public FrozenWeight {
 public:
  // Quantises the source again for each product.
  explicit Fp8Weight(std::unique_ptr<DenseWeight> source) : source_(std::move(source)) {}
  // Keeps both quantised forms of the matrix, which give the same numbers.
  Fp8Weight(Device& device, const Tensor& matrix);

  static bool can_hold(int64_t outputs, int64_t inputs) {
    return outputs % kFp8Alignment == 0 && inputs % kFp8Alignment == 0;
  }
  static int64_t kept_bytes(int64_t outputs, int64_t inputs) {
    return 2 * outputs * inputs + 4 * (outputs + inputs);
  }

  bool adds_in_place(const Device& device) const override { return device.traits().fp8_adds_in_place; }
  void forward(Device& device, const Tensor& input, const Tensor& output, const Tensor& addend,
               const Tensor& bias) const override;
  void backward(Device& device, const Tensor& grad_output, const Tensor& grad_input,
                const Tensor& addend) const override;

 private:
  std::unique_ptr<DenseWeight> source_;
  Fp8Matrix by_output_;
  Fp8Matrix by_input_;
};

}  // namespace ringtune
