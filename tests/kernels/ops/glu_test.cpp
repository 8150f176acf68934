#include <numbers>

#include "tests/kernels/harness/fixture.h"
#include "tests/kernels/harness/rows_with_room.h"

namespace ringtune {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// The absolute part allows for a sigmoid that levels off where float32's exponential overflows.
Range near(double value, double magnitude) {
  return around(value, 16 * kRoundoff * std::abs(magnitude) + 1e-28);
}

class GluTest : public OpTest {
 protected:
  void check_forward(Operands& operands, const Values& gate_up, int64_t width) const {
    const int64_t rows = std::ssize(gate_up) / (2 * width);
    const RowsWithRoom output(operands, dtype, rows, width);
    backend::run(
        GluForward{dtype, operands.input(dtype, gate_up), output.array(), rows, width, output.stride()});

    Ranges expected;
    for (int64_t i = 0; i < rows * width; ++i) {
      const int64_t at = i / width * 2 * width + i % width;
      const double value = gate_up[at] * sigmoid(gate_up[at]) * gate_up[at + width];
      expected.push_back(near(value, value));
    }
    expect_within("output", dtype, output.values(), expected);
  }

  void check_backward(Operands& operands, const Values& gate_up, int64_t width, bool in_place) const {
    const int64_t rows = std::ssize(gate_up) / (2 * width);
    const Values grad_output = random_values(dtype, rows * width);
    const Array input = in_place ? operands.in_out(dtype, gate_up) : operands.input(dtype, gate_up);
    const Array output = in_place ? input : operands.output(dtype, 2 * rows * width);
    backend::run(GluBackward{dtype, input, operands.input(dtype, grad_output), output, rows, width});

    Ranges expected(gate_up.size());
    for (int64_t i = 0; i < rows * width; ++i) {
      const int64_t at = i / width * 2 * width + i % width;
      const double gate = gate_up[at];
      const double common = grad_output[i] * gate_up[at + width] * sigmoid(gate);
      expected[at] = near(common + common * gate * sigmoid(-gate), common * (1 + std::abs(gate)));
      const double grad_up = grad_output[i] * gate * sigmoid(gate);
      expected[at + width] = near(grad_up, grad_up);
    }
    expect_within("grad_gate_up", dtype, output.values(), expected);
  }
};
INSTANTIATE_TEST_SUITE_P(, GluTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(GluTest, Forward) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
    check_forward(operands, random_rows(dtype, rows, 2 * width, 8), width);
  });
}

TEST_P(GluTest, Backward) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
    check_backward(operands, random_rows(dtype, rows, 2 * width, 8), width, false);
  });
}

TEST_P(GluTest, BackwardInPlace) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
    check_backward(operands, random_rows(dtype, rows, 2 * width, 8), width, true);
  });
}

TEST_P(GluTest, WithGelu) {
  const auto gelu = [](double x) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  };
  constexpr int64_t kWidth = 72;
  Operands operands;
  const Values gate_up = random_values(dtype, 2 * kWidth, 2);
  const Values grad_output = random_values(dtype, kWidth);
  const Array output = operands.output(dtype, kWidth);
  const Array gradients = operands.output(dtype, 2 * kWidth);
  backend::run(GluForward{dtype, operands.input(dtype, gate_up), output, 1, kWidth, kWidth, kGeGlu});
  backend::run(GluBackward{dtype, operands.input(dtype, gate_up), operands.input(dtype, grad_output),
                           gradients, 1, kWidth, kGeGlu});

  Ranges expected;
  Ranges expected_gradients(2 * kWidth);
  for (int64_t i = 0; i < kWidth; ++i) {
    const double gate = gate_up[i];
    const double up = gate_up[kWidth + i];
    expected.push_back(near(gelu(gate) * up, gate * up));
    const double slope = (gelu(gate + 1e-6) - gelu(gate - 1e-6)) / 2e-6;
    expected_gradients[i] = near(grad_output[i] * up * slope, grad_output[i] * up * (1 + gate * gate));
    expected_gradients[kWidth + i] = near(grad_output[i] * gelu(gate), grad_output[i] * gate);
  }
  expect_within("output", dtype, output.values(), expected);
  expect_within("grad_gate_up", dtype, gradients.values(), expected_gradients);
}

TEST_P(GluTest, GatesThatOverflowTheExponential) {
  Values gate_up{-32768, -200, -89, -87, 0, 87, 89, 32768};
  gate_up.resize(16, 3);
  Operands operands;
  check_forward(operands, gate_up, 8);
  check_backward(operands, gate_up, 8, false);
}

}  // namespace
}  // namespace ringtune
