#pragma once

#include "core/layers/frozen_weight.h"
#include "kernels/device.h"

namespace ringtune {

// One matrix in 4 bits, as bitsandbytes holds it. The levels decide between NF4 and FP4.
struct QuantisedMatrix {
  int64_t count = 0;
  Tensor codes;
  Tensor levels;
  Tensor scales;  // per block, or with scale_codes per group
  Tensor scale_codes;
  Tensor scale_levels;
  float offset = 0;

  static int64_t bytes(int64_t elements, bool double_quantised);
  // Dequantises the matrix into the first `count` elements of `output`.
  void dequantise(Device& device, const Tensor& output) const;
};

class Nf4Quantiser {
 public:
  Nf4Quantiser(Device& device, bool double_quantised);

  QuantisedMatrix operator()(const Tensor& matrix) const;

 private:
  void quantise_scales(QuantisedMatrix& matrix) const;

  Device& device_;
  Tensor levels_;
  Tensor scale_levels_;  // undefined without double quantisation
};

// Matrices that were quantised one by one. Each product dequantises them, stacked, into the shared buffer.
class Nf4Weight final : public DenseWeight {
 public:
  Nf4Weight(Device& device, std::vector<QuantisedMatrix> parts, int64_t columns, Tensor buffer)
      : device_(device), parts_(std::move(parts)), columns_(columns), buffer_(std::move(buffer)) {}

  Tensor matrix() const override;

 private:
  Device& device_;
  std::vector<QuantisedMatrix> parts_;
  int64_t columns_;
  Tensor buffer_;
};

}  // namespace ringtune
