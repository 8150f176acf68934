#include "tests/kernels/harness/fixture.h"
#include "tests/kernels/harness/sample_dropout.h"

namespace ringtune {
namespace {

constexpr float kLayerNormEpsilon = 1e-5F;
// A float32 sum, and the GPU's rsqrtf, which may be 2 units in the last place off.
constexpr double kError = 16 * kRoundoff;

template <class Term>
Values row_means(int64_t rows, int64_t width, const Term& term) {
  Values means(rows);
  for (int64_t i = 0; i < rows * width; ++i) means[i / width] += term(i) / static_cast<double>(width);
  return means;
}

struct Statistics {
  Values mean;
  Values inverse_deviation;
};

Statistics statistics_of(const Values& sum, int64_t rows, int64_t width) {
  const Values mean = row_means(rows, width, [&](int64_t i) { return sum[i]; });
  Values inverse = row_means(rows, width, [&](int64_t i) { return std::pow(sum[i] - mean[i / width], 2); });
  for (double& value : inverse) value = 1 / std::sqrt(value + kLayerNormEpsilon);
  return {mean, inverse};
}

enum class Residual { kNone, kApart, kInPlace };

class LayerNormTest : public OpTest {
 protected:
  void check_forward(Operands& operands, const Values& input, int64_t width, Residual kind,
                     float probability) const {
    const int64_t count = std::ssize(input);
    const int64_t rows = count / width;
    const Values residual = random_rows(dtype, rows, width, 20);
    const Values weight = random_values(dtype, width);
    const Values bias = random_values(dtype, width);
    const SampleDropout dropout(operands, rows, width, probability);
    const Array given =
        kind == Residual::kInPlace ? operands.in_out(dtype, input) : operands.input(dtype, input);
    Array stored_sum = kind == Residual::kApart ? operands.output(dtype, count) : Array();
    if (kind == Residual::kInPlace) stored_sum = given;
    const Array output = operands.output(dtype, count);
    const Array saved_mean = operands.output(kFloat32, rows);
    const Array saved_inverse = operands.output(kFloat32, rows);
    backend::run(
        LayerNormForward{dtype, given, kind == Residual::kNone ? Array() : operands.input(dtype, residual),
                         dropout.mask, operands.input(dtype, weight), operands.input(dtype, bias), stored_sum,
                         output, saved_mean, saved_inverse, rows, width, kLayerNormEpsilon});

    Values sum = input;
    if (kind != Residual::kNone) {
      for (int64_t i = 0; i < count; ++i) {
        sum[i] = rounded(dtype, rounded(kFloat32, residual[i] + rounded(dtype, dropout.apply(input[i], i))));
      }
      expect_identical("sum", stored_sum.values(), sum);
    }

    const auto [mean, inverse] = statistics_of(sum, rows, width);
    const Values size = row_means(rows, width, [&](int64_t i) { return std::abs(sum[i]); });
    Ranges expected_mean;
    Ranges expected_inverse;
    for (int64_t row = 0; row < rows; ++row) {
      expected_mean.push_back(around(mean[row], kError * size[row]));
      expected_inverse.push_back(around(inverse[row], kError * inverse[row]));
    }
    expect_within("mean", kFloat32, saved_mean.values(), expected_mean);
    expect_within("inverse_deviation", kFloat32, saved_inverse.values(), expected_inverse);

    Ranges expected;
    for (int64_t i = 0; i < count; ++i) {
      const double gain = weight[i % width] * inverse[i / width];
      const double centred = sum[i] - mean[i / width];
      const double magnitude =
          std::abs(gain) * (std::abs(centred) + size[i / width]) + std::abs(bias[i % width]);
      expected.push_back(around(gain * centred + bias[i % width], kError * magnitude));
    }
    expect_within("output", dtype, output.values(), expected);
  }

  void check_backward(Operands& operands, int64_t rows, int64_t width, bool with_skip,
                      float probability) const {
    const int64_t count = rows * width;
    const Values sum = random_rows(dtype, rows, width, 30);
    const Values weight = random_values(dtype, width);
    const Values grad_output = random_values(dtype, count);
    const Values grad_skip = with_skip ? random_values(dtype, count) : Values(count);
    const Statistics saved = statistics_of(sum, rows, width);
    const SampleDropout dropout(operands, rows, width, probability);
    const Array grad_sum = operands.output(dtype, count);
    const Array grad_input = probability > 0 ? operands.output(dtype, count) : Array();
    backend::run(LayerNormBackward{
        dtype, operands.input(dtype, sum), operands.input(dtype, weight),
        operands.input(kFloat32, saved.mean), operands.input(kFloat32, saved.inverse_deviation),
        operands.input(dtype, grad_output), with_skip ? operands.input(dtype, grad_skip) : Array(),
        dropout.mask, grad_sum, grad_input, rows, width});

    const auto inverse = [&](int64_t i) { return saved.inverse_deviation[i / width]; };
    const auto normed = [&](int64_t i) { return (sum[i] - saved.mean[i / width]) * inverse(i); };
    // The saved mean is rounded, so its size counts towards the error.
    const auto reach = [&](int64_t i) {
      return std::abs(normed(i)) + std::abs(saved.mean[i / width]) * inverse(i);
    };
    const auto direct = [&](int64_t i) { return grad_output[i] * weight[i % width]; };
    const Values through_mean = row_means(rows, width, direct);
    const Values through_variance = row_means(rows, width, [&](int64_t i) { return direct(i) * normed(i); });
    const Values mean_size = row_means(rows, width, [&](int64_t i) { return std::abs(direct(i)); });
    const Values variance_size =
        row_means(rows, width, [&](int64_t i) { return std::abs(direct(i)) * reach(i); });
    Ranges expected;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = i / width;
      const double magnitude = std::abs(direct(i)) + mean_size[row] + reach(i) * variance_size[row];
      expected.push_back(around(
          (direct(i) - through_mean[row] - normed(i) * through_variance[row]) * inverse(i) + grad_skip[i],
          kError * (magnitude * inverse(i) + std::abs(grad_skip[i]))));
    }
    Values found = grad_sum.values();
    expect_within("grad_sum", dtype, found, expected);
    if (probability == 0) return;

    for (int64_t i = 0; i < count; ++i) found[i] = rounded(dtype, dropout.apply(found[i], i));
    expect_identical("grad_input", grad_input.values(), found);
  }

  void check_forward_at_each_shape(Residual kind, float probability) const {
    for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
      check_forward(operands, random_rows(dtype, rows, width, 30), width, kind, probability);
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, LayerNormTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(LayerNormTest, Forward) { check_forward_at_each_shape(Residual::kNone, 0); }

TEST_P(LayerNormTest, ForwardAddsADroppedInputToTheResidual) {
  check_forward_at_each_shape(Residual::kApart, 0.3F);
}

TEST_P(LayerNormTest, ForwardAddsInPlace) { check_forward_at_each_shape(Residual::kInPlace, 0); }

TEST_P(LayerNormTest, ForwardWithoutAResidualDropsNothing) {
  Operands operands;
  check_forward(operands, random_values(dtype, 3 * 72), 72, Residual::kNone, 0.5F);
}

TEST_P(LayerNormTest, ForwardOfZerosAndOfALargeMean) {
  Operands operands;
  Values input = random_values(dtype, 3 * 72, 100);
  for (double& value : input) value = rounded(dtype, value + 20000);
  std::fill_n(input.begin() + 72, 72, 0);
  check_forward(operands, input, 72, Residual::kNone, 0);
}

TEST_P(LayerNormTest, Backward) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
    check_backward(operands, rows, width, false, 0);
  });
}

TEST_P(LayerNormTest, BackwardAddsTheSkipGradientAndDrops) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
    check_backward(operands, rows, width, true, 0.3F);
  });
}

}  // namespace
}  // namespace ringtune
