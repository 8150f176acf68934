#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/ops/dtype.h"

// The tests' own view of the dtypes, in float64 and from their definitions. No kernel code is used.
namespace ringtune {

using Values = std::vector<double>;
using Bytes = std::vector<std::byte>;

// The most that one float32 operation adds to the relative error.
inline constexpr double kRoundoff = 0x1p-24;

// The nearest value of `dtype`. Ties go to even, and what is too large becomes infinite.
double rounded(DType dtype, double value);

inline double as_float(double value) { return rounded(DType::kFloat32, value); }

Bytes encode(DType dtype, const Values& values);
Values decode(DType dtype, std::span<const std::byte> bytes);

// Normally distributed values of `dtype`. Successive calls in a test differ.
Values random_values(DType dtype, int64_t count, double deviation = 1);
// Each row has another scale, up to `deviation`, so that a statistic of the wrong row shows.
Values random_rows(DType dtype, int64_t rows, int64_t width, double deviation = 1);
void restart_random_values();

// Where a result may lie before it is rounded for storing.
struct Range {
  double low;
  double high;
};
using Ranges = std::vector<Range>;

inline Range around(double value, double error) { return {value - error, value + error}; }

// Fails the test unless each value is the correct rounding to `dtype` of a number in its range.
void expect_within(const char* name, DType dtype, const Values& actual, const Ranges& expected);
// Fails the test unless the values are equal, and their zeros of the same sign.
void expect_identical(const char* name, const Values& actual, const Values& expected);

}  // namespace ringtune
