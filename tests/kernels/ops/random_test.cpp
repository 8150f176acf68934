#include <algorithm>
#include <numbers>

#include "tests/kernels/harness/fixture.h"
#include "tests/kernels/harness/sample_dropout.h"

// Dropout and FillUniform. Every back end must match one formula bit for bit, and so they match each other.
namespace ringtune {
namespace {

uint64_t split_mix(uint64_t state, uint64_t steps) {
  uint64_t bits = state + steps * 0x9E3779B97F4A7C15;
  for (const auto& [shift, factor] : {std::pair{30U, 0xBF58476D1CE4E5B9}, {27U, 0x94D049BB133111EB}}) {
    bits = (bits ^ bits >> shift) * factor;
  }
  return bits ^ bits >> 31;
}

uint32_t murmur_finalise(uint32_t bits) {
  for (const auto& [shift, factor] : {std::pair{16U, 0x85EBCA6BU}, {13U, 0xC2B2AE35U}}) {
    bits = (bits ^ bits >> shift) * factor;
  }
  return bits ^ bits >> 16;
}

// Number `column` of a key's sub-stream, in [0, 1).
double draw(uint64_t key, uint64_t stream, uint64_t column) {
  const uint64_t mixed = split_mix(key, stream + 1);
  return std::ldexp(murmur_finalise(murmur_finalise(column ^ mixed) + (mixed >> 32)) >> 8, -24);
}

class RandomTest : public OpTest {
 protected:
  void check_dropout(Operands& operands, int64_t tokens, int64_t width, float probability, bool in_place,
                     bool add_to_output) const {
    constexpr uint64_t kModule = 0xFEDCBA9876543210;
    const std::vector<uint64_t> keys = consecutive_keys(tokens);
    const Values input = random_rows(dtype, tokens, width);
    const Values before = in_place ? input : random_values(dtype, tokens * width);
    const Array output =
        in_place || add_to_output ? operands.in_out(dtype, before) : operands.output(dtype, tokens * width);
    backend::run(Dropout{dtype, in_place ? output : operands.input(dtype, input), output,
                         operands.input(keys), tokens, width, kModule, probability, add_to_output});

    const double boost = as_float(1 / as_float(1.0 - probability));
    Values expected;
    for (int64_t i = 0; i < tokens * width; ++i) {
      const double dropped =
          as_float(input[i] * (draw(keys[i / width], kModule, i % width) < probability ? 0 : boost));
      expected.push_back(rounded(dtype, add_to_output ? as_float(before[i] + dropped) : dropped));
    }
    expect_identical("output", output.values(), expected);
  }
};
INSTANTIATE_TEST_SUITE_P(, RandomTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(RandomTest, Dropout) {
  for_each_shape([&](Operands& operands, int64_t tokens, int64_t width) {
    check_dropout(operands, tokens, width, 0.3F, false, false);
  });
}

TEST_P(RandomTest, DropoutAddsToTheOutput) {
  for_each_shape([&](Operands& operands, int64_t tokens, int64_t width) {
    check_dropout(operands, tokens, width, 0.3F, false, true);
  });
}

TEST_P(RandomTest, DropoutInPlaceAtAnyProbability) {
  for (const float probability : {0.0F, 0.05F, 0.5F, 0.99F}) {
    for (const bool add_to_output : {false, true}) {
      for_each_alignment(
          [&](Operands& operands) { check_dropout(operands, 3, 72, probability, true, add_to_output); });
    }
  }
}

TEST_P(RandomTest, FillUniform) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t width) {
    constexpr uint64_t kKey = 0xF0E1D2C3B4A59687;
    constexpr float kBound = 0.37F;
    const Array output = operands.output(dtype, rows * width);
    backend::run(FillUniform{dtype, output, rows, width, kKey, kBound});
    Values expected;
    for (int64_t i = 0; i < rows * width; ++i) {
      expected.push_back(rounded(dtype, as_float((2 * draw(kKey, i / width, i % width) - 1) * kBound)));
    }
    expect_identical("output", output.values(), expected);
  });
}

// Each figure must lie within five standard errors of what independent draws give.
class RandomStatisticsTest : public OpTest {
 protected:
  static constexpr int64_t kSide = 256;
  static constexpr int64_t kCount = kSide * kSide;

  // Standardised: 0 on average, with variance 1.
  Values dropout_mask(uint64_t module, double probability) const {
    Operands operands;
    const Array ones = operands.in_out(dtype, Values(kCount, 1));
    backend::run(Dropout{dtype, ones, ones, operands.input(consecutive_keys(kSide, 0)), kSide, kSide, module,
                         static_cast<float>(probability), false});
    Values mask = ones.values();
    for (double& value : mask) value = (value - 1) * std::sqrt((1 - probability) / probability);
    return mask;
  }

  Values uniform(uint64_t key, float bound) const {
    Operands operands;
    const Array output = operands.output(dtype, kCount);
    backend::run(FillUniform{dtype, output, kSide, kSide, key, bound});
    return output.values();
  }

  static void expect_uncorrelated(const Values& left, const Values& right, int64_t lag = 0) {
    double total = 0;
    for (int64_t i = 0; i < kCount; ++i) total += left[i] * right[(i + lag) % kCount];
    EXPECT_LT(std::abs(total), 5 * std::sqrt(kCount)) << "at a distance of " << lag;
  }

  // A pattern shared by the tokens or by the columns widens the spread of the other's sums.
  static void expect_ordinary_sums(const Values& values, int64_t stride_between, int64_t stride_within) {
    double chi_squared = 0;
    for (int64_t line = 0; line < kSide; ++line) {
      double total = 0;
      for (int64_t i = 0; i < kSide; ++i) total += values[line * stride_between + i * stride_within];
      chi_squared += total * total / kSide;
    }
    EXPECT_NEAR(chi_squared, kSide, 5 * std::sqrt(2 * kSide));
  }

  static void expect_independent(const Values& values, const Values& under_next_key) {
    expect_uncorrelated(values, Values(kCount, 1));  // the mean
    for (const int64_t lag : {1L, 2L, 8L, 32L, kSide - 1, kSide, kSide + 1, 2 * kSide}) {
      expect_uncorrelated(values, values, lag);
    }
    for (const int64_t lag : {0L, 1L, kSide, kCount - kSide})
      expect_uncorrelated(values, under_next_key, lag);
    expect_ordinary_sums(values, kSide, 1);
    expect_ordinary_sums(values, 1, kSide);
  }
};
INSTANTIATE_TEST_SUITE_P(, RandomStatisticsTest, testing::Values(float32_only().front()), setting_name);

TEST_P(RandomStatisticsTest, DropoutKeepsItsRateAndIsIndependentAcrossTokensColumnsAndModules) {
  for (const double probability : {0.05, 0.5}) {
    expect_independent(dropout_mask(0, probability), dropout_mask(1, probability));
  }
}

TEST_P(RandomStatisticsTest, FillUniformIsIndependentAcrossRowsColumnsAndKeys) {
  const float unit_variance_bound = std::numbers::sqrt3_v<float>;
  expect_independent(uniform(0, unit_variance_bound), uniform(1, unit_variance_bound));
}

TEST_P(RandomStatisticsTest, FillUniformCoversItsIntervalEvenly) {
  constexpr int kBins = 64;
  constexpr double kEach = double{kCount} / kBins;
  Values counts(kBins);
  for (const double value : uniform(7, 1)) {
    ASSERT_TRUE(-1 <= value && value < 1) << value;
    ++counts[static_cast<int>((value + 1) / 2 * kBins)];
  }
  double chi_squared = 0;
  for (const double count : counts) chi_squared += (count - kEach) * (count - kEach) / kEach;
  EXPECT_NEAR(chi_squared, kBins - 1, 5 * std::sqrt(2 * (kBins - 1)));
}

}  // namespace
}  // namespace ringtune
