#pragma once

#include "core/train/evaluation_policy.h"
#include "core/train/save_policy.h"

namespace ringtune {

// Decides what a run does next, from what it has done. It does none of that work, and every rank's copy gives
// the same answers.
class RunSchedule {
 public:
  enum class Action {
    kStep,
    kEvaluate,
    kSaveBest,   // the weights of the best evaluation so far become the result
    kSaveFinal,  // the last weights become the result
    kSaveCheckpoint,
    kStop,  // a signal has ended the run early
    kFinish,
  };

  // `step` is the last one that was taken, and is in a checkpoint.
  RunSchedule(EvaluationPolicy evaluations, SavePolicy saves, int64_t total_steps, int64_t step)
      : evaluations_(std::move(evaluations)),
        saves_(saves),
        total_steps_(total_steps),
        step_(step),
        saved_step_(step) {}

  Action next() const;

  void begin_step() { step_ += 1; }
  void end_step(bool is_time_to_save) { owes_checkpoint_ = is_time_to_save; }
  void signalled(int signal) { stop_signal_ = signal; }
  // Takes the value of the evaluations' metric. Without one, the evaluation counts for nothing.
  Verdict evaluated(std::optional<double> value);
  void saved_result() { owes_best_ = owes_final_ = false; }
  void saved_checkpoint();

  int64_t step() const { return step_; }
  int64_t total_steps() const { return total_steps_; }
  int stop_signal() const { return stop_signal_; }
  const EvaluationPolicy& evaluations() const { return evaluations_; }
  const SavePolicy& saves() const { return saves_; }

 private:
  bool is_over() const { return step_ == total_steps_ || evaluations_.has_stopped(); }
  // A signal does not cut short a run that has nothing left to do but save.
  bool is_interrupted() const { return stop_signal_ != 0 && (!is_over() || evaluations_.is_owed(step_)); }
  bool wants_checkpoint() const;

  EvaluationPolicy evaluations_;
  SavePolicy saves_;
  int64_t total_steps_;
  int64_t step_;
  int64_t saved_step_;
  int64_t best_step_ = -1;
  int stop_signal_ = 0;
  bool owes_checkpoint_ = false;
  bool owes_best_ = false;
  bool owes_final_ = !evaluations_.keeps_best();
};

}  // namespace ringtune
