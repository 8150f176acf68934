#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ringtune {

// One rank's own share of a step, without its wait for the others.
struct ComputeTime {
  double seconds = 0;
  double multiplies = 0;
};

// Finds a rank that keeps the others waiting for long, and not because it had more to do.
class Stragglers {
 public:
  struct Finding {
    int rank;
    double slowness;  // against the median of the others, for the same work
  };

  explicit Stragglers(int ranks) : window_(ranks), slow_windows_(ranks) {}

  // A rank is found once in a run.
  std::vector<Finding> add_step(std::span<const ComputeTime> ranks);

 private:
  double slowness_of(size_t rank) const;

  std::vector<ComputeTime> window_;
  int64_t steps_in_window_ = 0;
  std::vector<int> slow_windows_;  // consecutive ones, for each rank
};

}  // namespace ringtune
