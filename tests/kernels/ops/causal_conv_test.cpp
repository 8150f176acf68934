#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

class CausalConvTest : public OpTest {
 protected:
  void check(Operands& operands, const std::vector<int64_t>& lengths, int64_t width, int taps,
             bool is_transposed) const {
    std::vector<int64_t> positions;
    for (const int64_t length : lengths) {
      for (int64_t position = 0; position < length; ++position) positions.push_back(position);
    }
    const int64_t rows = std::ssize(positions);
    const Values input = random_values(dtype, rows * width);
    const Values weights = random_values(dtype, taps * width);
    const Array output = operands.output(dtype, rows * width);
    backend::run(CausalConv{dtype, operands.input(dtype, input), operands.input(dtype, weights),
                            operands.input(positions), output, rows, width, taps, is_transposed});

    // Each pair of a row and an earlier one of its sequence is one entry of the map's matrix.
    Values sums(input.size());
    Values magnitudes(input.size());
    for (int64_t later = 0; later < rows * width; ++later) {
      for (int64_t distance = 0; distance <= std::min<int64_t>(positions[later / width], taps - 1);
           ++distance) {
        const int64_t earlier = later - distance * width;
        const double term =
            weights[(taps - 1 - distance) * width + later % width] * input[is_transposed ? later : earlier];
        sums[is_transposed ? earlier : later] += term;
        magnitudes[is_transposed ? earlier : later] += std::abs(term);
      }
    }
    Ranges expected;
    for (size_t i = 0; i < sums.size(); ++i)
      expected.push_back(around(sums[i], 8 * kRoundoff * magnitudes[i]));
    expect_within("output", dtype, output.values(), expected);
  }
};
INSTANTIATE_TEST_SUITE_P(, CausalConvTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(CausalConvTest, StartsAgainWithEachSequence) {
  for (const bool is_transposed : {false, true}) {
    for_each_alignment([&](Operands& operands) { check(operands, {6, 1, 2, 5}, 24, 4, is_transposed); });
  }
}

TEST_P(CausalConvTest, AnyWidthAndTaps) {
  for (const auto& [width, taps] : {std::pair(1, 1), {7, 2}, {600, 5}}) {
    Operands operands;
    check(operands, {3, 6}, width, taps, /*is_transposed=*/false);
    check(operands, {}, width, taps, /*is_transposed=*/true);
  }
}

}  // namespace
}  // namespace ringtune
