#include "core/metrics/class_scores.h"

#include <gmock/gmock.h>

namespace ringtune {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::Optional;

ClassScores score(size_t classes, const std::vector<double>& actual, const std::vector<double>& predicted) {
  std::vector<RowOutcome> outcomes(actual.size());
  for (size_t row = 0; row < actual.size(); ++row) outcomes[row] = {actual[row], predicted[row]};
  return score_classes(ConfusionMatrix(outcomes, classes).classes);
}

// The example in the documentation of scikit-learn's f1_score.
TEST(ClassScores, AClassThatIsNeverRightCountsAsZero) {
  const ClassScores scores = score(3, {0, 1, 2, 0, 1, 2}, {0, 2, 1, 0, 0, 1});
  EXPECT_DOUBLE_EQ(scores.accuracy, 2.0 / 6);
  EXPECT_THAT(scores.f1, ElementsAre(Optional(DoubleEq(0.8)), Optional(0.0), Optional(0.0)));
  EXPECT_DOUBLE_EQ(scores.macro_f1, 0.8 / 3);
}

TEST(ClassScores, TheMeanIsOverClassesThatOccurOrArePredicted) {
  const ClassScores scores = score(5, {0, 0, 0, 1, 4}, {0, 0, 3, 1, 1});
  EXPECT_DOUBLE_EQ(scores.accuracy, 0.6);
  EXPECT_THAT(scores.f1, ElementsAre(Optional(DoubleEq(0.8)), Optional(DoubleEq(2.0 / 3)), std::nullopt,
                                     Optional(0.0), Optional(0.0)));
  EXPECT_DOUBLE_EQ(scores.macro_f1, (0.8 + 2.0 / 3) / 4);
}

TEST(ClassScores, AreZeroWithoutRows) {
  const ClassScores scores = score(2, {}, {});
  EXPECT_EQ(scores.accuracy, 0);
  EXPECT_EQ(scores.macro_f1, 0);
  EXPECT_THAT(scores.f1, ElementsAre(std::nullopt, std::nullopt));
}

}  // namespace
}  // namespace ringtune
