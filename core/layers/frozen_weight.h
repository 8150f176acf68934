#pragma once

#include "core/layers/autograd.h"
#include "kernels/device.h"

namespace ringtune {

// A linear layer's matrix, [outputs, inputs], which does not change within a step. It computes its own two
// products, so layers never learn its format or its place.
class FrozenWeight {
 public:
  virtual ~FrozenWeight() = default;

  // Whether a product can add to its own result at no cost. Otherwise its addend must lie elsewhere.
  virtual bool adds_in_place(const Device& device) const = 0;
  // Spare columns after the matrix's own, if it has any. They start as zeros, and count in `forward` as far
  // as the input is wider than the matrix.
  virtual Tensor room() const { return {}; }
  // output = input * transpose(matrix), plus the addend and the bias, of those that are defined.
  virtual void forward(Device& device, const Tensor& input, const Tensor& output, const Tensor& addend,
                       const Tensor& bias) const = 0;
  // grad_input = grad_output * matrix, plus the addend if that is defined.
  virtual void backward(Device& device, const Tensor& grad_output, const Tensor& grad_input,
                        const Tensor& addend) const = 0;
};

// A weight whose products are ordinary ones, with a matrix in the compute dtype.
class DenseWeight : public FrozenWeight {
 public:
  // It may lie in a buffer that all weights share, and is then good only until the next call on any of them.
  virtual Tensor matrix() const = 0;

  bool adds_in_place(const Device& /*device*/) const final { return true; }
  void forward(Device& device, const Tensor& input, const Tensor& output, const Tensor& addend,
               const Tensor& bias) const final {
    const Tensor own = matrix();
    const Tensor right = own.as_strided({own.size(0), input.size(1)}, own.strides()).t();
    device.timed("frozen_products", [&] { device.multiply(output, input, right, {addend, bias}); });
  }
  void backward(Device& device, const Tensor& grad_output, const Tensor& grad_input,
                const Tensor& addend) const final {
    const Tensor right = matrix();
    device.timed("frozen_products", [&] { device.multiply(grad_input, grad_output, right, {addend}); });
  }
};

// A matrix that is stored in the compute dtype.
class PlainWeight final : public DenseWeight {
 public:
  // The last `room` columns are spare.
  explicit PlainWeight(Tensor matrix, int64_t room = 0)
      : matrix_(std::move(matrix)), width_(matrix_.size(1) - room) {}

  Tensor matrix() const override { return matrix_.narrow(1, 0, width_); }
  Tensor room() const override { return width_ < matrix_.size(1) ? matrix_.slice(1, width_) : Tensor(); }

 private:
  Tensor matrix_;
  int64_t width_;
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
