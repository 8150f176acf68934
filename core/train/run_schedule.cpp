#include "core/train/run_schedule.h"

namespace ringtune {

RunSchedule::Action RunSchedule::next() const {
  if (owes_best_) return Action::kSaveBest;
  // This comes before the last evaluation, which might yet fail.
  if (is_over() && owes_final_) return Action::kSaveFinal;
  if (evaluations_.is_owed(step_) && stop_signal_ == 0) return Action::kEvaluate;
  if (wants_checkpoint() && saved_step_ < step_) return Action::kSaveCheckpoint;
  if (is_interrupted()) return Action::kStop;
  return is_over() ? Action::kFinish : Action::kStep;
}

bool RunSchedule::wants_checkpoint() const {
  return is_interrupted() || owes_checkpoint_ || saves_.is_due(step_, best_step_ == step_, is_over());
}

Verdict RunSchedule::evaluated(std::optional<double> value) {
  const Verdict verdict = evaluations_.record(step_, value);
  if (verdict.is_best) best_step_ = step_;
  // The best weights are saved at once. That takes no memory, and they outlive a run that fails later.
  owes_best_ = verdict.is_best && evaluations_.keeps_best();
  return verdict;
}

void RunSchedule::saved_checkpoint() {
  saved_step_ = step_;
  saves_.restart_clock();
}

}  // namespace ringtune
