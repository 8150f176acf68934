#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace ringtune {

// Metrics by their names, in the order in which they are shown.
using NamedFigures = std::vector<std::pair<std::string, double>>;

// TRL's metrics of preference tuning, as sums that add up over rows and ranks.
class PreferenceFigures {
 public:
  enum class Mean : uint8_t {
    kChosenReward,
    kRejectedReward,
    kRewardAccuracy,
    kChosenLogProbability,
    kRejectedLogProbability,
    kChosenLogit,
    kRejectedLogit,
    kEntropy,
    kTokenAccuracy,
    kNll,
    kLogOddsRatio,
    kLogOdds,
    kKl,
    kAccuracy,
    kMargin,
    kReward,
  };

  // Adds the sum of so many values.
  void add(Mean mean, double sum, double count = 1);
  // Adds the rewards of a pair's two answers.
  void add_rewards(double chosen, double rejected);
  // Adds one of a reward model's scores.
  void add_score(double score);
  PreferenceFigures& operator+=(const PreferenceFigures& more);

  // Those to which something was added.
  NamedFigures named() const;

 private:
  static constexpr size_t kMeans = static_cast<size_t>(Mean::kReward) + 1;
  std::array<double, kMeans> sums_{};
  std::array<double, kMeans> counts_{};
  double lowest_score_ = HUGE_VAL;
  double highest_score_ = -HUGE_VAL;
};

}  // namespace ringtune
