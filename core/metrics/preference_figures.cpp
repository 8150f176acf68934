#include "core/metrics/preference_figures.h"

#include <algorithm>

namespace ringtune {

void PreferenceFigures::add(Mean mean, double sum, double count) {
  sums_.at(static_cast<size_t>(mean)) += sum;
  counts_.at(static_cast<size_t>(mean)) += count;
}

void PreferenceFigures::add_rewards(double chosen, double rejected) {
  add(Mean::kChosenReward, chosen);
  add(Mean::kRejectedReward, rejected);
  add(Mean::kRewardAccuracy, chosen > rejected ? 1 : 0);
}

void PreferenceFigures::add_score(double score) {
  add(Mean::kReward, score);
  lowest_score_ = std::min(lowest_score_, score);
  highest_score_ = std::max(highest_score_, score);
}

PreferenceFigures& PreferenceFigures::operator+=(const PreferenceFigures& more) {
  for (size_t index = 0; index < kMeans; ++index)
    add(static_cast<Mean>(index), more.sums_[index], more.counts_[index]);
  lowest_score_ = std::min(lowest_score_, more.lowest_score_);
  highest_score_ = std::max(highest_score_, more.highest_score_);
  return *this;
}

NamedFigures PreferenceFigures::named() const {
  constexpr std::array<const char*, kMeans> kNames{"rewards/chosen",
                                                   "rewards/rejected",
                                                   "rewards/accuracies",
                                                   "logps/chosen",
                                                   "logps/rejected",
                                                   "logits/chosen",
                                                   "logits/rejected",
                                                   "entropy",
                                                   "mean_token_accuracy",
                                                   "nll_loss",
                                                   "log_odds_ratio",
                                                   "log_odds_chosen",
                                                   "kl",
                                                   "accuracy",
                                                   "margin",
                                                   "mean_reward"};
  NamedFigures figures;
  for (size_t index = 0; index < kMeans; ++index) {
    if (counts_[index] > 0) figures.emplace_back(kNames[index], sums_[index] / counts_[index]);
    if (index == static_cast<size_t>(Mean::kRejectedReward) && figures.size() == 2)
      figures.emplace_back("rewards/margins", figures[0].second - figures[1].second);
  }
  if (counts_.back() > 0)
    figures.insert(figures.end(), {{"min_reward", lowest_score_}, {"max_reward", highest_score_}});
  return figures;
}

}  // namespace ringtune
