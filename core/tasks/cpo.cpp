// Contrastive preference optimisation and SimPO: a loss on the model's own margin, with no reference, beside
// supervised tuning on the chosen answer.

#include "core/options/preference_options.h"
#include "core/support/error.h"
#include "core/tasks/answer_task.h"

namespace ringtune {
namespace {

class Cpo final : public PreferenceLoss {
 public:
  explicit Cpo(const PreferenceOptions& options)
      : options_(options),
        type_(only_loss_among(options.loss_type, {"sigmoid", "hinge", "ipo", "simpo", "alphapo"})) {
    if (type_ == "alphapo") {
      type_ = "simpo";
      options_.cpo_alpha = 0;
    }
    if (options.label_smoothing > 0 && (type_ == "hinge" || type_ == "ipo"))
      reject("label_smoothing does not apply to the loss {}. Leave it out.", type_);
  }

  Dual of(const PreferenceRow& row, const RowScores& scores, PreferenceFigures& figures) const override {
    const Variables model(scores);
    const auto reward_of = [&](const Dual& sum, int answer) {
      const int64_t targets = row.answer_targets[answer];
      const Dual log_probability =
          type_ == "ipo" || type_ == "simpo" ? sum / static_cast<double>(targets) : sum;
      add_answer(answer == 0, log_probability.value, scores.answers[answer], targets, figures);
      const double alpha = options_.alpha;
      return options_.beta *
             (alpha == 0 ? log_probability : (1 - exponential(-alpha * log_probability)) / alpha);
    };
    const Dual chosen = reward_of(model.first, 0);
    const Dual rejected = reward_of(model.second, 1);
    figures.add_rewards(chosen.value, rejected.value);
    return loss_of(chosen - rejected) + options_.cpo_alpha * nll(row, scores, figures);
  }

 private:
  Dual loss_of(const Dual& margin) const {
    if (type_ == "hinge") return relu(1 - margin);
    if (type_ == "ipo") return square((margin - 0.5) / options_.beta);
    return logistic_loss(margin - (type_ == "simpo" ? options_.simpo_gamma : 0), options_.label_smoothing);
  }

  PreferenceOptions options_;
  std::string type_;
};

}  // namespace

extern const TaskType kCpo =
    answer_task_type<Cpo>("cpo", "beta loss_type label_smoothing cpo_alpha simpo_gamma alpha");

}  // namespace ringtune
