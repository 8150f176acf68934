// Odds ratio preference optimisation: supervised tuning on the chosen text, and a term that raises its odds
// over the rejected one's. It needs no reference.

#include "core/options/preference_options.h"
#include "core/tasks/answer_task.h"

namespace ringtune {
namespace {

// An answer that rounding has made certain would have infinite odds.
Dual log_odds_of(const Dual& log_probability) {
  const double bounded = std::fmin(log_probability.value, -1e-7);
  return log_probability - log_probability.mapped(std::log(-std::expm1(bounded)), -1 / std::expm1(-bounded));
}

class Orpo final : public PreferenceLoss {
 public:
  explicit Orpo(const PreferenceOptions& options) : beta_(options.beta) {}

  Needs needs() const override { return {.prompt = true}; }

  Dual of(const PreferenceRow& row, const RowScores& scores, PreferenceFigures& figures) const override {
    const Variables model(scores);
    const Dual chosen = model.first / static_cast<double>(row.answer_targets[0]);
    const Dual rejected = model.second / static_cast<double>(row.answer_targets[1]);
    const Dual log_odds = log_odds_of(chosen) - log_odds_of(rejected);

    figures.add_rewards(beta_ * chosen.value, beta_ * rejected.value);
    add_answer(/*is_chosen=*/true, chosen.value, scores.answers[0], row.answer_targets[0], figures);
    add_answer(/*is_chosen=*/false, rejected.value, scores.answers[1], row.answer_targets[1], figures);
    figures.add(Mean::kLogOdds, log_odds.value);
    figures.add(Mean::kLogOddsRatio, log_sigmoid(log_odds).value);
    return nll(row, scores, figures) + beta_ * logistic_loss(log_odds);
  }

 private:
  double beta_;
};

}  // namespace

extern const TaskType kOrpo = answer_task_type<Orpo>("orpo", "beta");

}  // namespace ringtune
