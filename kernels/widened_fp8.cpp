#include "kernels/widened_fp8.h"

namespace ringtune {

// It goes in pieces, so that the float32 copies stay small.
void multiply_widened_fp8(Device& device, const at::Tensor& result, const Fp8Matrix& left,
                          const Fp8Matrix& right, const ProductTerms& terms) {
  for (int64_t row = 0; row < result.size(0); row += kFp8PieceRows) {
    const auto rows = [&](const at::Tensor& whole) { return whole.slice(0, row, row + kFp8PieceRows); };
    const at::Tensor wide_left = rows(left.codes).to(at::kFloat);
    for (int64_t column = 0; column < result.size(1); column += kFp8PieceRows) {
      const auto columns = [&](const at::Tensor& whole) {
        return whole.slice(0, column, column + kFp8PieceRows);
      };
      const auto piece = [&](const at::Tensor& whole) { return columns(rows(whole).t()).t(); };
      const at::Tensor sums = device.empty(piece(result).sizes(), at::kFloat);
      device.multiply(sums, wide_left, columns(right.codes).to(at::kFloat).t(), {});
      sums.mul_(rows(left.scales)).mul_(columns(right.scales).t());
      if (terms.addend.defined()) sums.add_(piece(terms.addend));
      if (terms.bias.defined()) sums.add_(columns(terms.bias));
      piece(result).copy_(sums);
    }
  }
}

}  // namespace ringtune
