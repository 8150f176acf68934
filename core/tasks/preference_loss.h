#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/metrics/preference_figures.h"
#include "core/tasks/dual.h"
#include "core/tasks/preference_row.h"

namespace ringtune {

// The loss of a margin that should be positive. `smoothing` is the share of pairs taken to be mislabelled.
inline Dual logistic_loss(const Dual& margin, double smoothing = 0) {
  return -(1 - smoothing) * log_sigmoid(margin) - smoothing * log_sigmoid(-margin);
}

// One method of preference tuning. It runs on the host, since a row comes down to a few numbers.
class PreferenceLoss {
 public:
  struct Needs {
    bool reference = false;
    bool kl = false;         // PreferenceRow::kl
    bool prompt = false;     // its tokens are targets too
    double tail_weight = 1;  // of the longer answer's tokens beyond the length of the shorter
  };

  // What a loss may have a gradient for.
  struct Variables {
    explicit Variables(const RowScores& scores)
        : first(Dual::variable(0, scores.answers[0].score)),
          second(Dual::variable(1, scores.answers[1].score)),
          imitated(Dual::variable(2, scores.prompt_log_probability + scores.answers[0].log_probability)) {}

    Dual first;
    Dual second;
    Dual imitated;  // the log-probability of the imitated targets
  };

  virtual ~PreferenceLoss() = default;

  virtual Needs needs() const { return {}; }
  // The row's loss, with its slopes by the Variables in their order. A batch's loss is the mean over its
  // rows.
  virtual Dual of(const PreferenceRow& row, const RowScores& scores, PreferenceFigures& figures) const = 0;

 protected:
  using Mean = PreferenceFigures::Mean;

  // The row's part of the batch's mean cross-entropy over the imitated targets.
  static Dual nll(const PreferenceRow& row, const RowScores& scores, PreferenceFigures& figures);
  // Adds an answer's log-probability, as the method states it, and the figures of its tokens.
  static void add_answer(bool is_chosen, double log_probability, const AnswerScores& scores, int64_t targets,
                         PreferenceFigures& figures);

  // The one name that loss_type gives, or else the first that is known. Rejects any other.
  static std::string only_loss_among(const std::vector<std::string>& loss_type,
                                     std::initializer_list<std::string_view> known);
};

}  // namespace ringtune
