#include "core/tasks/preference_loss.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {

Dual PreferenceLoss::nll(const PreferenceRow& row, const RowScores& scores, PreferenceFigures& figures) {
  const Dual sum = -Variables(scores).imitated;
  figures.add(Mean::kNll, sum.value, static_cast<double>(row.imitated_targets()));
  return sum / row.mean_imitated_targets;
}

void PreferenceLoss::add_answer(bool is_chosen, double log_probability, const AnswerScores& scores,
                                int64_t targets, PreferenceFigures& figures) {
  const auto count = static_cast<double>(targets);
  figures.add(is_chosen ? Mean::kChosenLogProbability : Mean::kRejectedLogProbability, log_probability);
  figures.add(is_chosen ? Mean::kChosenLogit : Mean::kRejectedLogit, scores.logits, count);
  figures.add(Mean::kEntropy, scores.entropy, count);
  if (is_chosen) figures.add(Mean::kTokenAccuracy, scores.best_tokens, count);
}

std::string PreferenceLoss::only_loss_among(const std::vector<std::string>& loss_type,
                                            std::initializer_list<std::string_view> known) {
  std::string name = ascii_lower(loss_type.empty() ? *known.begin() : std::string_view(loss_type.front()));
  if (loss_type.size() > 1 || std::ranges::count(known, name) == 0)
    reject("loss_type is \"{}\", but for this task it must be one of {}.", fmt::join(loss_type, " "),
           fmt::join(known, ", "));
  return name;
}

}  // namespace ringtune
