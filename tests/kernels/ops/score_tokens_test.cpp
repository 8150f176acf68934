#include <algorithm>

#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

class ScoreTokensTest : public OpTest {
 protected:
  void check(Operands& operands, const Values& logits, const std::vector<int64_t>& labels, int64_t classes,
             int64_t padding = 0) const {
    Ranges expected;
    for (int64_t row = 0; row < std::ssize(labels); ++row) {
      const std::span own(&logits[row * (classes + padding)], classes);
      const double largest = std::ranges::max(own);
      double total = 0;
      for (const double logit : own) total += std::exp(logit - largest);
      double entropy = 0;
      double squares = 0;
      double mean = 0;
      double size = 0;
      for (const double logit : own) {
        const double log_probability = logit - largest - std::log(total);
        entropy -= std::exp(log_probability) * log_probability;
        squares += std::exp(2 * log_probability);
        mean += logit / static_cast<double>(classes);
        size = std::max(size, std::abs(logit));
      }
      const auto close_to = [](double value) {
        return around(value, kRoundoff * (128 + 8 * std::abs(value)));
      };
      expected.insert(expected.end(),
                      {close_to(own[labels[row]] - largest - std::log(total)), close_to(entropy),
                       around(mean, 32 * kRoundoff * size), around(own[labels[row]] == largest ? 1 : 0, 0),
                       close_to(std::log(squares))});
    }
    const Array scores = operands.output(DType::kFloat32, std::ssize(expected));
    backend::run(ScoreTokens{dtype, operands.input(dtype, logits), operands.input(labels), scores,
                             std::ssize(labels), classes, classes + padding});
    expect_within("scores", DType::kFloat32, scores.values(), expected);
  }
};
INSTANTIATE_TEST_SUITE_P(, ScoreTokensTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(ScoreTokensTest, EachFigureFollowsItsFormula) {
  for_each_shape([&](Operands& operands, int64_t rows, int64_t classes) {
    const Values logits = random_rows(dtype, rows, classes, 20);
    const auto first_row = std::span(logits).first(rows > 0 ? classes : 0);
    const int64_t best = std::ranges::max_element(first_row) - first_row.begin();
    std::vector<int64_t> labels{best, 0, classes / 2, classes - 1, classes * 2 / 3};
    labels.resize(rows);
    check(operands, logits, labels, classes);
  });
}

TEST_P(ScoreTokensTest, ARealVocabulary) {
  Operands operands;
  check(operands, random_values(dtype, 50257, 2), {50256}, 50257);
}

TEST_P(ScoreTokensTest, PaddingCountsForNothing) {
  Values logits = random_values(dtype, int64_t{2} * 48);
  logits[41] = NAN;
  logits.back() = 1000;
  for_each_alignment([&](Operands& operands) { check(operands, logits, {40, 0}, 41, 7); });
}

}  // namespace
}  // namespace ringtune
