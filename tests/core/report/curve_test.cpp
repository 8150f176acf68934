#include "core/report/curve.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

namespace ringtune {
namespace {

TEST(Curve, KeepsTheMeanAndTheExtremesInBoundedMemory) {
  constexpr int64_t kSteps = 100'003;
  Curve curve;
  for (int64_t step = 1; step <= kSteps; ++step)
    curve.add(step, step == 54'321 ? 1e6 : static_cast<double>(step % 7));
  EXPECT_LE(curve.points().size(), 400);
  EXPECT_GE(curve.points().size(), 200);

  double expected = 1e6 - 54'321 % 7;
  for (int64_t step = 1; step <= kSteps; ++step) expected += static_cast<double>(step % 7);
  double sum = 0;
  for (const Curve::Point& point : curve.points()) sum += point.value * static_cast<double>(point.count);
  EXPECT_NEAR(sum, expected, 1e-3);
  const Curve::Point spike = std::ranges::max(curve.points(), {}, &Curve::Point::highest);
  EXPECT_EQ(spike.highest, 1e6);
  EXPECT_NEAR(spike.step, 54'321, static_cast<double>(curve.values_per_point()));
}

TEST(Curve, OnlyCountsWhatCannotBeDrawn) {
  Curve curve;
  for (const double value : {2.0, std::nan(""), HUGE_VAL, 1e300}) curve.add(1, value);
  EXPECT_EQ(curve.points().size(), 1);
  EXPECT_EQ(curve.not_finite(), 3);
  EXPECT_EQ(curve.last(), 2);
}

}  // namespace
}  // namespace ringtune
