#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

enum class Of { kBias, kRmsNormGain, kLayerNormGain };

class ColumnSumTest : public OpTest {
 protected:
  void check(Operands& operands, int64_t rows, int64_t width, Of what) const {
    const Values grad_output = random_values(dtype, rows * width);
    const Values input = random_values(dtype, rows * width);
    const Values mean = what == Of::kLayerNormGain ? random_values(kFloat32, rows) : Values(rows);
    const Values inverse_deviation = random_values(kFloat32, rows);
    const Values before = random_values(kFloat32, width);
    const Array sum = operands.in_out(kFloat32, before);
    backend::run(ColumnSum{
        dtype, operands.input(dtype, grad_output), what == Of::kBias ? Array() : operands.input(dtype, input),
        what == Of::kLayerNormGain ? operands.input(kFloat32, mean) : Array(),
        what == Of::kBias ? Array() : operands.input(kFloat32, inverse_deviation), sum, rows, width});

    Ranges expected;
    for (int64_t column = 0; column < width; ++column) {
      double total = before[column];
      double magnitude = std::abs(total);
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t i = row * width + column;
        const double term =
            grad_output[i] * (what == Of::kBias ? 1 : (input[i] - mean[row]) * inverse_deviation[row]);
        total += term;
        magnitude += std::abs(term);
      }
      expected.push_back(around(total, 8 * kRoundoff * magnitude));
    }
    expect_within("sum", kFloat32, sum.values(), expected);
  }

  void check_each_shape(Of what) const {
    for_each_shape(
        [&](Operands& operands, int64_t rows, int64_t width) { check(operands, rows, width, what); });
    // More rows than a warp takes at once, and than a block does.
    for (const auto& [rows, width] : {std::pair{37, 24}, {70, 17}, {531, 40}, {259, 3}}) {
      SCOPED_TRACE(testing::Message() << rows << " rows of " << width);
      Operands operands;
      check(operands, rows, width, what);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, ColumnSumTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(ColumnSumTest, Bias) { check_each_shape(Of::kBias); }
TEST_P(ColumnSumTest, RmsNormGain) { check_each_shape(Of::kRmsNormGain); }
TEST_P(ColumnSumTest, LayerNormGain) { check_each_shape(Of::kLayerNormGain); }

}  // namespace
}  // namespace ringtune
