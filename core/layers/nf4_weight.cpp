#include "core/layers/nf4_weight.h"

namespace ringtune {

int64_t QuantisedMatrix::bytes(int64_t elements, bool double_quantised) {
  const int64_t blocks = divide_up(elements, kNf4BlockSize);
  return divide_up(elements, 2) +
         (double_quantised ? blocks + 4 * divide_up(blocks, kNf4GroupSize) : 4 * blocks);
}

void QuantisedMatrix::dequantise(Device& device, const Tensor& output) const {
  device.run(Nf4Expand{
      .dtype = dtype_of(output),
      .codes = codes.const_data_ptr<uint8_t>(),
      .levels = levels.const_data_ptr<float>(),
      .scales = scale_codes.defined()
                    ? Nf4Scales{nullptr, scale_codes.const_data_ptr<uint8_t>(),
                                scales.const_data_ptr<float>(), scale_levels.const_data_ptr<float>(), offset}
                    : Nf4Scales{.exact = scales.const_data_ptr<float>()},
      .output = output.data_ptr(),
      .count = count});
}

Nf4Quantiser::Nf4Quantiser(Device& device, bool double_quantised)
    : device_(device),
      levels_(device.upload<float>(nf4_tables().levels)),
      scale_levels_(double_quantised ? device.upload<float>(nf4_tables().scale_levels) : Tensor()) {}

QuantisedMatrix Nf4Quantiser::operator()(const Tensor& matrix) const {
  const int64_t count = matrix.numel();
  QuantisedMatrix result{.count = count,
                         .codes = device_.empty({divide_up(count, 2)}, at::kByte),
                         .levels = levels_,
                         .scales = device_.empty({divide_up(count, kNf4BlockSize)}, at::kFloat)};
  device_.run(Nf4Quantize{.dtype = dtype_of(matrix),
                          .input = matrix.const_data_ptr(),
                          .levels = levels_.const_data_ptr<float>(),
                          .codes = result.codes.data_ptr<uint8_t>(),
                          .scales = result.scales.data_ptr<float>(),
                          .count = count});
  if (scale_levels_.defined()) quantise_scales(result);
  return result;
}

void Nf4Quantiser::quantise_scales(QuantisedMatrix& matrix) const {
  const Tensor exact = matrix.scales;
  // The mean is taken in float64, so that the order of the sum, which depends on the device and its threads,
  // does not show.
  matrix.offset = exact.mean(at::kDouble).item<float>();
  matrix.scale_levels = scale_levels_;
  matrix.scale_codes = device_.empty({exact.numel()}, at::kByte);
  matrix.scales = device_.empty({divide_up(exact.numel(), kNf4GroupSize)}, at::kFloat);
  device_.run(Nf4QuantizeScales{.scales = exact.const_data_ptr<float>(),
                                .scale_levels = scale_levels_.const_data_ptr<float>(),
                                .scale_codes = matrix.scale_codes.data_ptr<uint8_t>(),
                                .group_scales = matrix.scales.data_ptr<float>(),
                                .blocks = exact.numel(),
                                .offset = matrix.offset});
}

Tensor Nf4Weight::matrix() const {
  int64_t filled = 0;
  for (const QuantisedMatrix& part : parts_) {
    part.dequantise(device_, buffer_.narrow(0, filled, part.count));
    filled += part.count;
  }
  return buffer_.narrow(0, 0, filled).view({-1, columns_});
}

}  // namespace ringtune
