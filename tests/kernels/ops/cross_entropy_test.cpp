#include <algorithm>

#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

class CrossEntropyTest : public OpTest {
 protected:
  struct Results {
    Values losses;
    Values gradients;
  };

  Results run(Operands& operands, const Values& logits, const std::vector<int64_t>& labels, int64_t classes,
              double scale, int64_t padding = 0, float inverse_cap = 0) const {
    const Array gradients = operands.in_out(dtype, logits);
    const Array losses = operands.output(DType::kFloat32, std::ssize(labels));
    backend::run(CrossEntropy{dtype, gradients, operands.input(labels),
                              operands.input(DType::kFloat32, {scale}), losses, std::ssize(labels), classes,
                              classes + padding, inverse_cap});
    return {losses.values(), gradients.values()};
  }

  void check(Operands& operands, const Values& logits, const std::vector<int64_t>& labels, int64_t classes,
             double scale = 0.375, int64_t padding = 0, float inverse_cap = 0) const {
    Ranges losses;
    Ranges gradients;
    for (int64_t row = 0; row < std::ssize(labels); ++row) {
      const std::span own(&logits[row * (classes + padding)], classes);
      const double largest = std::ranges::max(own);
      double total = 0;
      for (const double logit : own) total += std::exp(logit - largest);
      const double loss = std::log(total) + largest - own[labels[row]];
      losses.push_back(around(loss, kRoundoff * (32 + 4 * loss)));
      for (int64_t i = 0; i < classes; ++i) {
        const double probability = std::exp(own[i] - largest) / total;
        const double target = i == labels[row] ? 1 : 0;
        // The exponential turns the rounding of its argument into a relative error. Below e^-80 it may give
        // 0.
        const double roundings = 32 + std::min(largest - own[i], 80.0);
        const double error = kRoundoff * (roundings * probability + 2 * target) + 2e-35;
        const double slope = inverse_cap > 0 ? 1 - std::pow(own[i] * inverse_cap, 2) : 1;
        gradients.push_back(around((probability - target) * scale * slope, error * scale));
      }
      gradients.insert(gradients.end(), padding, around(0, 0));
    }
    const Results results = run(operands, logits, labels, classes, scale, padding, inverse_cap);
    expect_within("losses", DType::kFloat32, results.losses, losses);
    expect_within("gradients", dtype, results.gradients, gradients);
  }
};
INSTANTIATE_TEST_SUITE_P(, CrossEntropyTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(CrossEntropyTest, LossesAndGradients) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t classes) {
    std::vector<int64_t> labels{classes - 1, 0, classes / 2, classes / 3, classes * 2 / 3};
    labels.resize(rows);
    check(operands, random_rows(dtype, rows, classes, 20), labels, classes);
  });
}

TEST_P(CrossEntropyTest, ARealVocabularyWithALossScale) {
  Operands operands;
  check(operands, random_values(dtype, 50257, 2), {50256}, 50257, 1024);
}

TEST_P(CrossEntropyTest, PaddingCountsForNothingAndBecomesZero) {
  for (const auto& [classes, padding] : {std::pair(1, 7), {41, 7}, {47, 1}, {41, 2}}) {
    Values logits = random_values(dtype, int64_t{2} * (classes + padding));
    logits[classes] = NAN;
    logits.back() = 1000;
    Operands operands;
    check(operands, logits, {classes - 1, 0}, classes, 1, padding);
  }
}

TEST_P(CrossEntropyTest, CappedLogitsGiveTheGradientOfTheRawOnes) {
  Values logits = random_values(dtype, int64_t{2} * 48, 3);
  for (double& logit : logits) logit = rounded(dtype, 4 * std::tanh(logit / 4));
  for_each_alignment([&](Operands& operands) { check(operands, logits, {40, 3}, 41, 1, 7, 0.25F); });
}

TEST_P(CrossEntropyTest, LogitsFarFromZero) {
  for (const double centre : {-30000.0, 30000.0}) {
    Values logits = random_values(dtype, 72, 100);
    for (double& logit : logits) logit = rounded(dtype, logit + centre);
    Operands operands;
    check(operands, logits, {5}, 72);
  }
}

TEST_P(CrossEntropyTest, MaskedClassesGetNoGradient) {
  Values logits = random_values(dtype, 520);
  std::fill_n(logits.begin(), 300, -INFINITY);  // all that a warp sees
  for_each_alignment([&](Operands& operands) { check(operands, logits, {400}, 520); });
}

// Loss scaling finds an overflow only if it reaches the gradients.
TEST_P(CrossEntropyTest, AnOverflowSpoilsItsOwnRowOnly) {
  for (const double overflow : {INFINITY, NAN}) {
    Values logits = random_values(dtype, 2 * 72);
    logits[40] = overflow;
    Operands operands;
    const auto [losses, gradients] = run(operands, logits, {3, 3}, 72, 1);
    EXPECT_FALSE(std::isfinite(losses[0]));
    EXPECT_FALSE(std::isfinite(gradients[40]));
    EXPECT_TRUE(std::isfinite(losses[1]));
    EXPECT_TRUE(
        std::all_of(&gradients[72], &gradients[143] + 1, [](double value) { return std::isfinite(value); }));
  }
}

}  // namespace
}  // namespace ringtune
