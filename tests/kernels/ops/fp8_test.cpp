#include <algorithm>

#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

constexpr int kNan = 0x7F;

// Of a code without its sign, from E4M3's definition.
double value_of(int code) { return code < 8 ? code * 0x1p-9 : std::ldexp(1 + code % 8 / 8.0, code / 8 - 7); }

std::byte nearest_code(double value) {
  const double size = std::abs(value);
  int code = 0;
  while (code + 1 < kNan && 2 * size > value_of(code) + value_of(code + 1)) ++code;
  if (code % 2 == 1 && 2 * size == value_of(code) + value_of(code + 1)) ++code;
  return static_cast<std::byte>(code + (std::signbit(value) ? 0x80 : 0));
}

class Fp8Test : public OpTest {
 protected:
  std::pair<Bytes, Values> run(Operands& operands, const Values& values, int64_t rows, int64_t width) const {
    const Array codes = operands.output<uint8_t>(rows * width);
    const Array scales = operands.output(DType::kFloat32, rows);
    backend::run(Fp8Quantize{dtype, operands.input(dtype, values), codes, scales, rows, width});
    return {codes.bytes(), scales.values()};
  }

  void check(Operands& operands, const Values& values, int64_t rows, int64_t width) const {
    Bytes codes;
    Values scales;
    for (int64_t row = 0; row < rows; ++row) {
      const std::span own(&values[row * width], width);
      const double largest =
          std::abs(std::ranges::max(own, {}, [](double value) { return std::abs(value); }));
      scales.push_back(as_float(std::max<double>(largest, 1e-20F) / 448));
      for (const double value : own)
        codes.push_back(nearest_code(as_float(value * as_float(1 / scales.back()))));
    }
    const auto [found_codes, found_scales] = run(operands, values, rows, width);
    expect_identical("scales", found_scales, scales);
    EXPECT_EQ(found_codes, codes);
  }
};
INSTANTIATE_TEST_SUITE_P(, Fp8Test, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(Fp8Test, EachRowHasItsOwnScale) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
    check(operands, random_rows(dtype, rows, width, 30), rows, width);
  });
}

TEST_P(Fp8Test, EveryCodeAndEveryTieBetweenTwo) {
  Values values;
  for (int code = 0; code < kNan; ++code) {
    const double tie = code > 0 ? (value_of(code - 1) + value_of(code)) / 2 : 0;
    values.insert(values.end(), {value_of(code), -value_of(code), tie, -tie});
  }
  Operands operands;
  check(operands, values, 1, std::ssize(values));
}

TEST_P(Fp8Test, ARowOfZerosAndAWideRow) {
  Operands operands;
  check(operands, Values(16), 1, 16);
  check(operands, random_values(dtype, 16'392), 1, 16'392);
}

// A diverged run is noticed only if the overflow reaches the loss.
TEST_P(Fp8Test, WhatIsNotFiniteBecomesNanInItsOwnRowOnly) {
  const auto is_nan = [](std::byte code) { return std::to_integer<int>(code) % 128 == kNan; };
  for (const double overflow : {INFINITY, -INFINITY, NAN}) {
    Values values = random_values(dtype, 32);
    values[5] = overflow;
    Operands operands;
    const Bytes codes = run(operands, values, 2, 16).first;
    EXPECT_TRUE(is_nan(codes[5]));
    EXPECT_EQ(std::ranges::count_if(codes, is_nan), 1);
  }
}

}  // namespace
}  // namespace ringtune
