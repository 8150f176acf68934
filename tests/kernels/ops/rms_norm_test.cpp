#include "tests/kernels/harness/fixture.h"
#include "tests/kernels/harness/rows_with_room.h"

namespace ringtune {
namespace {

constexpr float kRmsNormEpsilon = 1e-5F;

Values inverse_rms_of(const Values& input, int64_t width) {
  Values inverse_rms(input.size() / width);
  for (size_t i = 0; i < input.size(); ++i) inverse_rms[i / width] += input[i] * input[i];
  for (double& value : inverse_rms)
    value = 1 / std::sqrt(value / static_cast<double>(width) + kRmsNormEpsilon);
  return inverse_rms;
}

class RmsNormTest : public OpTest {
 protected:
  void check_forward(Operands& operands, const Values& input, int64_t width, float offset = 0,
                     bool has_residual = false) const {
    const int64_t rows = std::ssize(input) / width;
    const Values weight = random_values(dtype, width);
    const Values residual = has_residual ? random_values(dtype, rows * width) : Values(rows * width);
    const RowsWithRoom output(operands, dtype, rows, width);
    const Array saved = operands.output(DType::kFloat32, rows);
    backend::run(RmsNormForward{dtype, operands.input(dtype, input), operands.input(dtype, weight),
                                output.array(), saved, rows, width, kRmsNormEpsilon, output.stride(), offset,
                                has_residual ? operands.input(dtype, residual) : Array()});

    // A float32 sum, and the GPU's rsqrtf, which may be 2 units in the last place off.
    constexpr double kError = 16 * kRoundoff;
    const Values inverse_rms = inverse_rms_of(input, width);
    Ranges expected_saved;
    for (const double value : inverse_rms) expected_saved.push_back(around(value, value * kError));
    expect_within("inverse_rms", DType::kFloat32, saved.values(), expected_saved);

    Ranges expected;
    for (int64_t i = 0; i < rows * width; ++i) {
      const auto result = [&](double error) {
        return (weight[i % width] + offset) * rounded(dtype, input[i] * inverse_rms[i / width] * (1 + error));
      };
      const auto [low, high] = std::minmax({result(-kError), result(kError)});
      const double of_sum = has_residual ? 4 * kRoundoff * (std::abs(low) + std::abs(residual[i])) : 0;
      expected.push_back({low + residual[i] - of_sum, high + residual[i] + of_sum});
    }
    expect_within("output", dtype, output.values(), expected);
  }

  void check_backward(Operands& operands, int64_t rows, int64_t width, bool with_skip,
                      float offset = 0) const {
    const Values input = random_rows(dtype, rows, width, 30);
    Values weight = random_values(dtype, width);
    const Values grad_output = random_values(dtype, rows * width);
    const Values grad_skip = with_skip ? random_values(dtype, rows * width) : Values(rows * width);
    const Values inverse_rms = inverse_rms_of(input, width);
    const Array grad_input = operands.output(dtype, rows * width);
    backend::run(RmsNormBackward{
        dtype, operands.input(dtype, input), operands.input(dtype, weight),
        operands.input(DType::kFloat32, inverse_rms), operands.input(dtype, grad_output),
        with_skip ? operands.input(dtype, grad_skip) : Array(), grad_input, rows, width, offset});
    for (double& gain : weight) gain += offset;

    Values dot(rows);
    Values dot_magnitude(rows);
    for (int64_t i = 0; i < rows * width; ++i) {
      dot[i / width] += grad_output[i] * weight[i % width] * input[i];
      dot_magnitude[i / width] += std::abs(grad_output[i] * weight[i % width] * input[i]);
    }
    Ranges expected;
    for (int64_t i = 0; i < rows * width; ++i) {
      const double direct = grad_output[i] * weight[i % width] * inverse_rms[i / width];
      const double through_rms = input[i] * std::pow(inverse_rms[i / width], 3) / static_cast<double>(width);
      const double magnitude =
          std::abs(direct) + std::abs(through_rms) * dot_magnitude[i / width] + std::abs(grad_skip[i]);
      expected.push_back(
          around(direct - through_rms * dot[i / width] + grad_skip[i], 16 * kRoundoff * magnitude));
    }
    expect_within("grad_input", dtype, grad_input.values(), expected);
  }
};
INSTANTIATE_TEST_SUITE_P(, RmsNormTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(RmsNormTest, Forward) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
    check_forward(operands, random_rows(dtype, rows, width, 30), width);
  });
}

TEST_P(RmsNormTest, ForwardOfZerosAndOfSquaresBeyondFloat16) {
  Operands operands;
  Values input = random_values(dtype, 3 * 72, 8000);
  std::fill_n(input.begin() + 72, 72, 0);
  check_forward(operands, input, 72);
}

TEST_P(RmsNormTest, WithGainsLessOneAndAResidual) {
  for_each_alignment(
      [&](Operands& operands) { check_forward(operands, random_rows(dtype, 3, 72, 30), 72, 1, true); });
  Operands operands;
  check_backward(operands, 3, 72, true, 1);
}

TEST_P(RmsNormTest, Backward) {
  for_each_shape(
      [&](Operands& operands, int64_t rows, int64_t width) { check_backward(operands, rows, width, false); });
}

TEST_P(RmsNormTest, BackwardAddsTheSkipGradient) {
  for_each_shape(
      [&](Operands& operands, int64_t rows, int64_t width) { check_backward(operands, rows, width, true); });
}

}  // namespace
}  // namespace ringtune
