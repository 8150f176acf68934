#pragma once

#include <cstdint>
#include <vector>

namespace ringtune {

// A value over the steps of a run, in bounded memory: as it grows, neighbouring points are joined.
class Curve {
 public:
  struct Point {
    double step = 0;  // this and the next are means of the joined points
    double value = 0;
    double lowest = 0;
    double highest = 0;
    int64_t count = 0;
  };

  // A value that is not finite is counted, and not drawn.
  void add(int64_t step, double value);

  const std::vector<Point>& points() const { return points_; }
  int64_t values_per_point() const { return values_per_point_; }
  int64_t not_finite() const { return not_finite_; }
  // The last value that was finite.
  double last() const { return last_; }

 private:
  std::vector<Point> points_;
  int64_t values_per_point_ = 1;
  int64_t not_finite_ = 0;
  double last_ = 0;
};

}  // namespace ringtune
