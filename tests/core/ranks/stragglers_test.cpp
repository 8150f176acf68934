#include "core/ranks/stragglers.h"

#include <gmock/gmock.h>

namespace ringtune {
namespace {

std::vector<int> found_in(Stragglers& stragglers, int steps, const std::vector<ComputeTime>& step) {
  std::vector<int> ranks;
  for (int index = 0; index < steps; ++index) {
    for (const Stragglers::Finding& finding : stragglers.add_step(step)) ranks.push_back(finding.rank);
  }
  return ranks;
}

TEST(Stragglers, FindsARankOnceWhenItStaysSlow) {
  Stragglers stragglers(3);
  const std::vector<ComputeTime> slow{{1, 10}, {2, 10}, {1, 10}};
  EXPECT_THAT(found_in(stragglers, 10, slow), testing::IsEmpty());
  EXPECT_THAT(found_in(stragglers, 5, {{1, 10}, {1, 10}, {1, 10}}), testing::IsEmpty());
  EXPECT_THAT(found_in(stragglers, 10, slow), testing::IsEmpty());
  EXPECT_THAT(found_in(stragglers, 100, slow), testing::ElementsAre(1));
}

TEST(Stragglers, BlamesNoRankForItsShare) {
  Stragglers stragglers(4);
  EXPECT_THAT(found_in(stragglers, 100, {{4, 40}, {1, 10}, {0.5, 1}, {0, 0}}), testing::IsEmpty());
}

}  // namespace
}  // namespace ringtune
