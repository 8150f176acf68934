#include "core/report/curve.h"

#include <algorithm>
#include <cmath>

namespace ringtune {
namespace {

constexpr size_t kMostPoints = 400;

Curve::Point joined(const Curve::Point& first, const Curve::Point& second) {
  const int64_t count = first.count + second.count;
  const double share = static_cast<double>(second.count) / static_cast<double>(count);
  return {std::lerp(first.step, second.step, share), std::lerp(first.value, second.value, share),
          std::min(first.lowest, second.lowest), std::max(first.highest, second.highest), count};
}

}  // namespace

void Curve::add(int64_t step, double value) {
  // A perplexity can be a finite double, and yet too large to scale an axis by.
  if (!std::isfinite(static_cast<float>(value))) {
    ++not_finite_;
    return;
  }
  last_ = value;
  if (points_.size() == kMostPoints && points_.back().count == values_per_point_) {
    for (size_t index = 0; index < kMostPoints / 2; ++index)
      points_[index] = joined(points_[2 * index], points_[2 * index + 1]);
    points_.resize(kMostPoints / 2);
    values_per_point_ *= 2;
  }
  const Point point{static_cast<double>(step), value, value, value, 1};
  if (points_.empty() || points_.back().count == values_per_point_) {
    points_.push_back(point);
  } else {
    points_.back() = joined(points_.back(), point);
  }
}

}  // namespace ringtune
