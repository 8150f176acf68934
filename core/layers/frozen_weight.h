#pragma once

#include "core/layers/autograd.h"
#include "kernels/device.h"

namespace ringtune {

// A linear layer's matrix, [outputs, inputs], which does not change within a step. It computes its own two
// products, so layers never learn its format or its place.
class FrozenWeight {
 public:
  virtual ~FrozenWeight() = default;

  // input * transpose(matrix), plus `addend`, a row or a matrix, if that is defined.
  virtual Tensor forward(Device& device, const Tensor& input, const Tensor& addend) const = 0;
  // grad_output * matrix, which is the gradient of the input.
  virtual Tensor backward(Device& device, const Tensor& grad_output) const = 0;
};

// A weight whose products are ordinary ones, with a matrix in the compute dtype.
class DenseWeight : public FrozenWeight {
 public:
  // It may lie in a buffer that all weights share, and is then good only until the next call on any of them.
  virtual Tensor matrix() const = 0;

  Tensor forward(Device& device, const Tensor& input, const Tensor& addend) const final {
    return product(device, input, matrix().t(), addend);
  }
  Tensor backward(Device& device, const Tensor& grad_output) const final {
    return product(device, grad_output, matrix(), {});
  }

 private:
  static Tensor product(Device& device, const Tensor& left, const Tensor& right, const Tensor& addend) {
    Tensor result;
    device.timed("frozen_products", [&] { result = device.product(left, right, addend); });
    return result;
  }
};

// A matrix that is stored in the compute dtype.
class PlainWeight final : public DenseWeight {
 public:
  explicit PlainWeight(Tensor matrix) : matrix_(std::move(matrix)) {}

  Tensor matrix() const override { return matrix_; }

 private:
  Tensor matrix_;
};

// A matrix that is stored in 16 bits, and widened into the shared buffer for each float32 product.
class HalfWeight final : public DenseWeight {
 public:
  HalfWeight(Tensor matrix, Tensor buffer) : matrix_(std::move(matrix)), buffer_(std::move(buffer)) {}

  Tensor matrix() const override {
    return buffer_.narrow(0, 0, matrix_.numel()).view_as(matrix_).copy_(matrix_);
  }

 private:
  Tensor matrix_;
  Tensor buffer_;
};

}  // namespace ringtune
