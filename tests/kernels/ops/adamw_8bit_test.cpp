#include <algorithm>

#include "tests/kernels/harness/adamw_formula.h"
#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

using Levels = std::span<const float>;
Levels signed_levels() { return Levels(adamw_levels()).first(256); }
Levels unsigned_levels() { return Levels(adamw_levels()).last(256); }

struct Moments {
  Bytes codes;
  Values scales;

  Values expanded(Levels levels) const {
    Values moments(codes.size());
    for (size_t i = 0; i < codes.size(); ++i)
      moments[i] = levels[std::to_integer<int>(codes[i])] * scales[i / 256];
    return moments;
  }
  bool operator==(const Moments&) const = default;
};

struct QuantisedState {
  Values parameters;
  Values gradients;
  Moments first;
  Moments second;
  Values copy;

  bool operator==(const QuantisedState&) const = default;
};

Moments zero_bytes(int64_t count) { return {Bytes(count), Values(divide_up(count, 256))}; }

Moments random_moments(int64_t count, double deviation) {
  Moments moments{{}, random_values(kFloat32, divide_up(count, 256), deviation)};
  for (double& scale : moments.scales) scale = std::abs(scale);
  for (const double value : random_values(kFloat32, count, 1e4)) {
    moments.codes.push_back(static_cast<std::byte>(std::lround(value)));
  }
  return moments;
}

// Each scale must be its block's largest magnitude, and each code the nearest to a number in its range.
void expect_quantized(const char* name, const Moments& actual, const Ranges& expected, Levels levels) {
  Ranges scales(actual.scales.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto [low, high] = expected[i];
    Range& largest = scales[i / 256];
    largest = {std::max({largest.low, low, -high}), std::max({largest.high, -low, high})};

    const double scale = actual.scales[i / 256];
    const int code = std::to_integer<int>(actual.codes[i]);
    const double slack = 32 * kRoundoff * std::abs(high);
    const double level = levels[code];
    const int lowest = levels[0] == 0 && low > 0 ? 1 : 0;  // a second moment is not rounded to zero
    const bool too_high = code > lowest && high + slack < (level + levels[code - 1]) / 2 * scale;
    const bool too_low =
        code < lowest || (code < 255 && low - slack > (level + levels[code + 1]) / 2 * scale);
    ASSERT_FALSE(too_high || too_low) << name << "[" << i << "] has code " << code << " for " << low / scale;
  }
  expect_within(name, kFloat32, actual.scales, scales);
}

class AdamW8BitTest : public OpTest {
 protected:
  QuantisedState random_state(int64_t count, const Update& update = {}) const {
    return {random_values(kFloat32, count), random_values(kFloat32, count, 0.01 * update.loss_scale),
            random_moments(count, 0.01), random_moments(count, 1e-5), random_values(dtype, count)};
  }

  QuantisedState first_state(const Values& gradients) const {
    const int64_t count = std::ssize(gradients);
    return {random_values(kFloat32, count), gradients, zero_bytes(count), zero_bytes(count),
            random_values(dtype, count)};
  }

  QuantisedState run(Operands& operands, const QuantisedState& state, const Update& update,
                     int64_t values_per_call = INT32_MAX) const {
    const Array parameters = operands.in_out(kFloat32, state.parameters);
    const Array gradients = operands.in_out(kFloat32, state.gradients);
    const Array first_codes = operands.in_out(state.first.codes);
    const Array second_codes = operands.in_out(state.second.codes);
    const Array first_scales = operands.in_out(kFloat32, state.first.scales);
    const Array second_scales = operands.in_out(kFloat32, state.second.scales);
    const Array copy = update.with_copy ? operands.in_out(dtype, state.copy) : Array();
    const AdamW common = with_settings(operands, update,
                                       {.parameters = parameters,
                                        .gradients = gradients,
                                        .compute_copy = copy,
                                        .dtype = dtype,
                                        .count = std::ssize(state.parameters)});
    const Array levels = operands.input(std::vector(adamw_levels().begin(), adamw_levels().end()));
    const AdamW8Bit whole{common, first_codes, second_codes, first_scales, second_scales, levels};
    for (int64_t start = 0; start <= whole.common.count; start += values_per_call) {
      backend::run(range_of(whole, start, values_per_call));
    }
    return {parameters.values(),
            gradients.values(),
            {first_codes.bytes(), first_scales.values()},
            {second_codes.bytes(), second_scales.values()},
            copy.values()};
  }

  AdamW8Bit range_of(AdamW8Bit op, int64_t start, int64_t most) const {
    op.common.count = std::min(most, op.common.count - start);
    op.common.parameters += start;
    op.common.gradients += start;
    if (auto* copy = static_cast<std::byte*>(op.common.compute_copy)) {
      op.common.compute_copy = copy + start * size_of(dtype);
    }
    op.first_codes += start;
    op.second_codes += start;
    op.first_scales += start / 256;
    op.second_scales += start / 256;
    return op;
  }

  QuantisedState check(Operands& operands, const QuantisedState& before, const Update& update = {}) const {
    const int64_t count = std::ssize(before.parameters);
    const auto [parameters, first_moments, second_moments] =
        expected_update(update, before.parameters, before.gradients, before.first.expanded(signed_levels()),
                        before.second.expanded(unsigned_levels()));

    QuantisedState after = run(operands, before, update);
    expect_quantized("first moments", after.first, first_moments, signed_levels());
    expect_quantized("second moments", after.second, second_moments, unsigned_levels());
    expect_within("parameters", kFloat32, after.parameters, parameters);
    expect_identical("gradients", after.gradients, Values(count));
    Values copy = after.parameters;
    for (double& parameter : copy) parameter = rounded(dtype, parameter);
    if (update.with_copy) expect_identical("compute_copy", after.copy, copy);
    return after;
  }

  void check_at_two_sizes(const Update& update) const {
    Operands operands;
    for (const int count : {33, 520}) check(operands, random_state(count, update), update);
  }
};
INSTANTIATE_TEST_SUITE_P(, AdamW8BitTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(AdamW8BitTest, Updates) {
  for_each_count([&](Operands& operands, int64_t count) { check(operands, random_state(count)); });
}

TEST_P(AdamW8BitTest, StartsFromZeroBytesAndKeepsAnIdleBlockAtZero) {
  Values gradients = random_values(kFloat32, 600, 0.01);
  std::fill_n(gradients.begin() + 256, 256, 0);
  Operands operands;
  const QuantisedState after = check(operands, check(operands, first_state(gradients)));
  EXPECT_EQ(after.first.scales[1], 0);
  EXPECT_EQ(after.second.scales[1], 0);
}

TEST_P(AdamW8BitTest, PaddingDoesNotReachTheScales) {
  QuantisedState state = first_state(Values(5));
  state.first = {Bytes(5, std::byte{130}), {1}};
  state.second = {Bytes(5, std::byte{1}), {1}};
  Operands operands;
  check(operands, state);
}

TEST_P(AdamW8BitTest, PicksTheNearestLevelBesideEveryBoundary) {
  for (const bool is_first : {true, false}) {
    const Levels levels = is_first ? signed_levels() : unsigned_levels();
    Values gradients;
    for (int code = 0; code < 255; ++code) {
      const double boundary = (double{levels[code]} + levels[code + 1]) / 2;
      for (const double share : {boundary * (1 - 1e-5), boundary * (1 + 1e-5), double{levels[code]}}) {
        gradients.push_back(rounded(kFloat32, is_first ? share : std::sqrt(share)));
      }
      gradients.push_back(code % 2 == 1 ? 1 : -1);  // sets the scale
    }
    Operands operands;
    check(operands, first_state(gradients));
  }
}

TEST_P(AdamW8BitTest, Clips) { check_at_two_sizes({.norm = 7, .max_norm = 0.5}); }

TEST_P(AdamW8BitTest, DoesNotClipWithoutALimit) { check_at_two_sizes({.norm = 7, .max_norm = 0}); }

TEST_P(AdamW8BitTest, ClipsByTheUnscaledNorm) {
  check_at_two_sizes({.norm = 0.5, .loss_scale = 4096});
  check_at_two_sizes({.norm = 3, .loss_scale = 4096});
}

TEST_P(AdamW8BitTest, NeedsNoComputeCopy) { check_at_two_sizes({.with_copy = false}); }

TEST_P(AdamW8BitTest, RangesGiveTheBitsOfOneCallHoweverTheyAreAligned) {
  const QuantisedState before = random_state(2341);
  Operands aligned;
  const QuantisedState expected = run(aligned, before, {});
  for (const int values_per_call : {256, 768, 2048}) {
    Operands with_misaligned_codes(2);
    EXPECT_TRUE(run(aligned, before, {}, values_per_call) == expected);
    EXPECT_TRUE(run(with_misaligned_codes, before, {}, values_per_call) == expected);
  }
}

TEST_P(AdamW8BitTest, OnlyZeroesTheGradientsWhenTheirNormIsNotFinite) {
  for (const double norm : {INFINITY, NAN}) {
    for (const Update update : {Update{.norm = norm}, Update{.norm = norm, .max_norm = 0}}) {
      for (const int count : {33, 2056}) {
        QuantisedState state = random_state(count);
        state.gradients[7] = norm;
        Operands operands;
        const QuantisedState after = run(operands, state, update);
        state.gradients = Values(count);
        EXPECT_TRUE(after == state);
      }
    }
  }
}

}  // namespace
}  // namespace ringtune
