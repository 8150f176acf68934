#pragma once

#include "core/train/run_schedule.h"
#include "core/train/training_step.h"
#include "launcher/job/loaded_model.h"
#include "launcher/run/rank_sync.h"
#include "launcher/run/run_output.h"

namespace ringtune {

// Does what the schedule asks for, until the run is over. Every rank runs it.
class TrainingLoop {
 public:
  TrainingLoop(RunSchedule schedule, TrainingStep& step, LoadedModel& model, RunOutput& output,
               RankSync& ranks, Device& device)
      : schedule_(std::move(schedule)),
        step_(step),
        model_(model),
        output_(output),
        ranks_(ranks),
        device_(device) {}

  void run();

 private:
  void follow_schedule();
  void evaluate_untrained_model();
  void answer_before_training();
  void answer_after_training();
  void take_step();
  void evaluate();
  void save_result();
  void save_checkpoint();
  [[noreturn]] void stop() const;
  void finish();
  RunState state() const;

  RunSchedule schedule_;
  TrainingStep& step_;
  LoadedModel& model_;
  RunOutput& output_;
  RankSync& ranks_;
  Device& device_;
  std::vector<Sample> samples_;
};

}  // namespace ringtune
