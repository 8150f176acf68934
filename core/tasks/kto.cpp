// Kahneman-Tversky optimisation: a good answer should gain more on the reference than an unrelated answer
// does, and a bad one less.

#include "core/options/preference_options.h"
#include "core/tasks/answer_task.h"

namespace ringtune {
namespace {

class Kto final : public PreferenceLoss {
 public:
  explicit Kto(const PreferenceOptions& options)
      : options_(options),
        has_kl_(only_loss_among(options.loss_type, {"kto", "apo_zero_unpaired"}) == "kto") {}

  Needs needs() const override { return {.reference = true, .kl = has_kl_}; }

  Dual of(const PreferenceRow& row, const RowScores& scores, PreferenceFigures& figures) const override {
    const bool is_good = row.value > 0;
    const Dual log_ratio = Variables(scores).first - row.reference[0];
    figures.add(is_good ? Mean::kChosenReward : Mean::kRejectedReward, options_.beta * log_ratio.value);
    figures.add(Mean::kKl, row.kl);
    add_answer(is_good, scores.answers[0].score, scores.answers[0], row.answer_targets[0], figures);

    const Dual gain = options_.beta * (log_ratio - row.kl);
    return is_good ? options_.desirable_weight * sigmoid(-gain) : options_.undesirable_weight * sigmoid(gain);
  }

 private:
  PreferenceOptions options_;
  bool has_kl_;
};

}  // namespace

extern const TaskType kKto = answer_task_type<Kto, RowFormat::kJudgedAnswers>(
    "kto", "beta loss_type ref_model desirable_weight undesirable_weight");

}  // namespace ringtune
