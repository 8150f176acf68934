#include "core/report/chart.h"

#include <gmock/gmock.h>

namespace ringtune {
namespace {

using testing::HasSubstr;

std::string chart_up_to(double value) {
  Curve curve;
  curve.add(1, value);
  return line_chart({&curve}, 1, /*starts_at_zero=*/true);
}

TEST(Chart, ExponentsAreShortEnoughForTheMargin) {
  EXPECT_THAT(chart_up_to(2e5), HasSubstr(">1.5e5<"));
  EXPECT_THAT(chart_up_to(2e-5), HasSubstr(">1.5e-5<"));
}

}  // namespace
}  // namespace ringtune
