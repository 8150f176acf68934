#include "launcher/run/training_loop.h"

#include <cmath>

#include "core/options/output_options.h"
#include "core/support/activity.h"
#include "distributed/collectives/explain.h"
#include "distributed/launch/supervisor_link.h"

namespace ringtune {

void TrainingLoop::run() {
  try {
    const EvaluationPolicy& evaluations = schedule_.evaluations();
    if (evaluations.keeps_best() && evaluations.has_best()) output_.restore_best();
    if (evaluations.evaluates_on_start() && schedule_.step() == 0) evaluate_untrained_model();
    if (schedule_.step() == 0) answer_before_training();
    follow_schedule();
  } catch (...) {
    output_.record_end(explain(std::current_exception()));
    throw;
  }
}

void TrainingLoop::follow_schedule() {
  using enum RunSchedule::Action;
  for (;;) {
    switch (schedule_.next()) {
      case kStep:
        take_step();
        break;
      case kEvaluate:
        evaluate();
        break;
      case kSaveBest:
        save_result();
        break;
      case kSaveFinal:
        step_.check_fit_to_save(schedule_.step());
        save_result();
        break;
      case kSaveCheckpoint:
        save_checkpoint();
        break;
      case kStop:
        stop();
      case kFinish:
        finish();
        return;
    }
  }
}

// This evaluation is only reported, and never counts as the best.
void TrainingLoop::evaluate_untrained_model() {
  if (const std::optional<OrderedJson> metrics = model_.evaluate()) {
    output_.record_evaluation(state(), *metrics, {});
    return;
  }
  schedule_.signalled(ranks_.agree().stop_signal);
  stop();
}

void TrainingLoop::answer_before_training() {
  samples_ = model_.samples();
  for (Sample& sample : samples_) sample.before.swap(sample.after);
  output_.record_samples(samples_);
}

void TrainingLoop::answer_after_training() {
  std::vector<Sample> samples = model_.samples();
  for (size_t index = 0; index < std::min(samples.size(), samples_.size()); ++index)
    samples[index].before = samples_[index].before;
  output_.record_samples(std::move(samples));
}

void TrainingLoop::take_step() {
  if (model_.facts().options.output().profile && !device_.profile()) device_.start_profile();
  schedule_.begin_step();
  activity::set_step(schedule_.step());
  const activity::PhaseScope phase({"training"});
  const StepReport report = step_.run(schedule_.step());
  output_.record_step(state(), report);

  const Agreement agreed = ranks_.agree(step_.compute_time(), schedule_.saves().is_time());
  output_.record_shares(agreed.share_seconds);
  schedule_.end_step(agreed.is_time_to_save);
  schedule_.signalled(agreed.stop_signal);
}

void TrainingLoop::evaluate() {
  const std::optional<OrderedJson> metrics = model_.evaluate();
  if (!metrics) {
    schedule_.signalled(ranks_.agree().stop_signal);
    return;
  }
  const bool is_sound = std::isfinite(metrics->at("eval_loss").get<double>());
  std::optional<double> value = is_sound ? metrics->at(schedule_.evaluations().metric()).get<double>() : NAN;
  // In float16 the first steps may all have been skipped.
  if (step_.optimizer_progress().completed_updates == 0) value.reset();
  const Verdict verdict = schedule_.evaluated(value);
  output_.record_evaluation(state(), *metrics, verdict);
}

void TrainingLoop::save_result() {
  output_.save_result(state());
  schedule_.saved_result();
}

void TrainingLoop::save_checkpoint() {
  output_.save_checkpoint(state());
  schedule_.saved_checkpoint();
}

void TrainingLoop::stop() const {
  const int signal = schedule_.stop_signal();
  if (schedule_.step() == 0) throw SharedError(ExitStatus::kStopped, stopped_early_text(signal));
  throw SharedError(ExitStatus::kStopped,
                    fmt::format("Stopped by {} after step {} of {}, which is saved in {}. To go on, run the "
                                "same command with --resume_from_checkpoint auto.",
                                activity::signal_name(signal), schedule_.step(), schedule_.total_steps(),
                                output_.last_checkpoint().string()));
}

void TrainingLoop::finish() {
  const EvaluationPolicy& evaluations = schedule_.evaluations();
  if (evaluations.keeps_best() && !evaluations.has_best()) {
    step_.check_fit_to_save(schedule_.step());
    throw SharedError(ExitStatus::kFailed,
                      fmt::format("no evaluation gave a finite {}, so nothing is saved. Lower learning_rate.",
                                  evaluations.metric().substr(std::string_view("eval_").size())));
  }
  answer_after_training();
  output_.complete(state(), {device_.peak_bytes(), model_.memory_recoveries(), device_.profile()});
}

RunState TrainingLoop::state() const {
  return {schedule_.step(), step_.non_finite_steps(), step_.optimizer_progress(),
          schedule_.evaluations().progress()};
}

}  // namespace ringtune
