#include <numbers>

#include "tests/kernels/harness/fixture.h"
#include "tests/kernels/harness/sample_dropout.h"

namespace ringtune {
namespace {

double gelu(GeluForm form, double x) {
  if (form == GeluForm::kRelu) return std::max(x, 0.0);
  if (form == GeluForm::kErf) return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double slope(GeluForm form, double x) {
  if (form == GeluForm::kRelu) return x > 0 ? 1 : 0;
  constexpr double kStep = 0x1p-16;
  return (gelu(form, x + kStep) - gelu(form, x - kStep)) / (2 * kStep);
}

class GeluTest : public OpTest {
 protected:
  void check(Operands& operands, const Values& input, int64_t width, GeluForm form, float probability,
             bool in_place) const {
    const int64_t count = std::ssize(input);
    const int64_t rows = count / width;
    const Values grad_output = random_values(dtype, count);
    const SampleDropout dropout(operands, rows, width, probability);
    const Array given = in_place ? operands.in_out(dtype, input) : operands.input(dtype, input);
    const Array output = operands.output(dtype, count);
    const Array grad_input = in_place ? given : operands.output(dtype, count);
    backend::run(GeluForward{dtype, form, given, dropout.mask, output, rows, width});
    backend::run(GeluBackward{dtype, form, given, dropout.mask, operands.input(dtype, grad_output),
                              grad_input, rows, width});

    // The gate lies between 0 and 1, and its error is absolute. The slope's is that times x times the rate at
    // which the sigmoid's argument grows, up to where the sigmoid reaches 1.
    Ranges expected;
    Ranges expected_gradient;
    for (int64_t i = 0; i < count; ++i) {
      const double factor = dropout.factors[i];
      expected.push_back(around(gelu(form, input[i]) * factor, 8 * kRoundoff * std::abs(input[i]) * factor));
      const double gradient = grad_output[i] * factor;
      expected_gradient.push_back(
          around(slope(form, input[i]) * gradient, 48 * kRoundoff * std::abs(gradient)));
    }
    expect_within("output", dtype, output.values(), expected);
    expect_within("grad_input", dtype, grad_input.values(), expected_gradient);
  }

  void check_each_shape(GeluForm form, float probability, bool in_place) const {
    for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
      check(operands, random_rows(dtype, rows, width, 3), width, form, probability, in_place);
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, GeluTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(GeluTest, Erf) { check_each_shape(GeluForm::kErf, 0, false); }
TEST_P(GeluTest, ErfWithDropoutInPlace) { check_each_shape(GeluForm::kErf, 0.3F, true); }
TEST_P(GeluTest, TanhInPlace) { check_each_shape(GeluForm::kTanh, 0, true); }
TEST_P(GeluTest, TanhWithDropout) { check_each_shape(GeluForm::kTanh, 0.3F, false); }
TEST_P(GeluTest, ReluWithDropoutInPlace) { check_each_shape(GeluForm::kRelu, 0.3F, true); }

TEST_P(GeluTest, ZeroAndFarTails) {
  for (const GeluForm form : {GeluForm::kErf, GeluForm::kTanh, GeluForm::kRelu}) {
    Operands operands;
    check(operands, {0, 6, -6, 11, -11, 14, -14, 96, -96, 49152, -49152}, 11, form, 0, false);
  }
}

}  // namespace
}  // namespace ringtune
