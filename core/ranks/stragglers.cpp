#include "core/ranks/stragglers.h"

#include <algorithm>

namespace ringtune {
namespace {

// Ranks are compared over windows of at least so many steps and seconds.
constexpr int64_t kLeastSteps = 5;
constexpr double kLeastSeconds = 2;
// A straggler is kSlow times slower than the others in kWindows windows in a row.
constexpr int kWindows = 3;
constexpr double kSlow = 1.5;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

}  // namespace

// Compares both the time and the time per multiply, and takes the lesser ratio. A rank with few rows is slow
// for its work, but holds no one up.
double Stragglers::slowness_of(size_t rank) const {
  std::vector<double> seconds;
  std::vector<double> paces;
  for (size_t other = 0; other < window_.size(); ++other) {
    if (other == rank || window_[other].multiplies == 0) continue;
    seconds.push_back(window_[other].seconds);
    paces.push_back(window_[other].seconds / window_[other].multiplies);
  }
  const ComputeTime& own = window_[rank];
  if (seconds.empty() || own.multiplies == 0) return 1;
  return std::min(own.seconds / median(seconds), own.seconds / own.multiplies / median(paces));
}

std::vector<Stragglers::Finding> Stragglers::add_step(std::span<const ComputeTime> ranks) {
  for (size_t rank = 0; rank < window_.size(); ++rank) {
    window_[rank].seconds += ranks[rank].seconds;
    window_[rank].multiplies += ranks[rank].multiplies;
  }
  if (++steps_in_window_ < kLeastSteps ||
      std::ranges::max(window_, {}, &ComputeTime::seconds).seconds < kLeastSeconds)
    return {};

  std::vector<Finding> findings;
  for (size_t rank = 0; rank < window_.size(); ++rank) {
    if (slow_windows_[rank] == kWindows) continue;
    const double slowness = slowness_of(rank);
    slow_windows_[rank] = slowness >= kSlow ? slow_windows_[rank] + 1 : 0;
    if (slow_windows_[rank] == kWindows) findings.push_back({static_cast<int>(rank), slowness});
  }
  std::ranges::fill(window_, ComputeTime{});
  steps_in_window_ = 0;
  return findings;
}

}  // namespace ringtune
