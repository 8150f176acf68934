#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <csignal>
#include <map>

#include "core/options/parse.h"
#include "core/support/words.h"
#include "core/train/run_schedule.h"

namespace ringtune {
namespace {

// What happens to a run from outside.
struct Events {
  bool has_eval_rows = true;
  std::map<int64_t, double> losses;  // by step; the others fall
  int64_t signal_in_step = 0;
  int64_t signal_in_evaluation = 0;  // which calls it off
  int64_t signal_after_evaluation = 0;
  int64_t resumed_step = 0;
  EvaluationProgress resumed_progress;
};

const char* evaluate(RunSchedule& schedule, const Events& events) {
  const int64_t step = schedule.step();
  if (step == events.signal_in_evaluation) {
    schedule.signalled(SIGTERM);
    return "called_off";
  }
  schedule.evaluated(events.losses.contains(step) ? events.losses.at(step) : 1 / static_cast<double>(step));
  if (step == events.signal_after_evaluation) schedule.signalled(SIGTERM);
  return "eval";
}

std::string act(RunSchedule& schedule, const Events& events) {
  using enum RunSchedule::Action;
  switch (schedule.next()) {
    case kStep:
      schedule.begin_step();
      schedule.end_step(schedule.saves().is_time());
      if (schedule.step() == events.signal_in_step) schedule.signalled(SIGTERM);
      return std::to_string(schedule.step());
    case kEvaluate:
      return evaluate(schedule, events);
    case kSaveBest:
      schedule.saved_result();
      return "best";
    case kSaveFinal:
      schedule.saved_result();
      return "final";
    case kSaveCheckpoint:
      schedule.saved_checkpoint();
      return "checkpoint";
    case kStop:
      return "stop";
    case kFinish:
      break;
  }
  return "finish";
}

// Of a run of four steps, in epochs of three. A step is its number.
std::string actions(const std::string& flags, const Events& events = {}) {
  constexpr std::array kMetrics{Metric{"loss", /*greater_is_better=*/false}};
  const FrozenOptions options(parse_options(split_words("--max_steps 4 --global_batch_size 2 " + flags)));
  const BatchSampler batches(options.batch(), 6);
  RunSchedule schedule(
      {options, batches, std::span(kMetrics).first(events.has_eval_rows ? 1 : 0), events.resumed_progress},
      {options.checkpoint(), batches}, batches.total_steps(), events.resumed_step);
  Words done{act(schedule, events)};
  while (done.back() != "stop" && done.back() != "finish" && done.size() < 30)
    done.push_back(act(schedule, events));
  return fmt::format("{}", fmt::join(done, " "));
}

TEST(RunSchedule, SavesAndEvaluatesAtIntervalsAndAtTheEnd) {
  EXPECT_EQ(actions("", {.has_eval_rows = false}), "1 2 3 4 final checkpoint finish");
  EXPECT_EQ(actions("--save_steps 2"), "1 2 checkpoint 3 eval 4 final eval checkpoint finish");
  EXPECT_EQ(actions("--save_strategy epoch --eval_steps 0.5"),
            "1 2 eval 3 checkpoint 4 final eval checkpoint finish");
  EXPECT_EQ(actions("--save_strategy no --eval_strategy no"), "1 2 3 4 final eval finish");
}

TEST(RunSchedule, SavesTheBestWeightsAtOnceAndNeverTheLast) {
  const Events events{.losses = {{1, 3}, {2, NAN}, {3, 2}, {4, 2}}};
  EXPECT_EQ(actions("--eval_steps 1 --load_best_model_at_end", events),
            "1 eval best 2 eval 3 eval best 4 eval checkpoint finish");
  EXPECT_EQ(actions("--eval_steps 1 --load_best_model_at_end --greater_is_better", events),
            "1 eval best 2 eval 3 eval 4 eval checkpoint finish");
  EXPECT_EQ(actions("--eval_steps 1 --save_strategy best", events),
            "1 eval checkpoint 2 eval 3 eval checkpoint 4 final eval checkpoint finish");
}

TEST(RunSchedule, StopsEarlyAndStillSaves) {
  const std::string impatient = "--eval_steps 1 --early_stopping_patience 2";
  const Events worse{.losses = {{1, 2}, {2, 3}, {3, 2.5}}};
  EXPECT_EQ(actions(impatient, worse), "1 eval 2 eval 3 eval final checkpoint finish");
  EXPECT_EQ(actions(impatient + " --load_best_model_at_end", worse),
            "1 eval best 2 eval 3 eval checkpoint finish");
  EXPECT_EQ(actions(impatient + " --load_best_model_at_end --early_stopping_threshold 0.6"),
            "1 eval best 2 eval best 3 eval best checkpoint finish");
}

TEST(RunSchedule, ASignalLeavesTheEvaluationForLater) {
  EXPECT_EQ(actions("--save_strategy no", {.signal_in_step = 3}), "1 2 3 checkpoint stop");
  EXPECT_EQ(actions("", {.signal_in_evaluation = 3}), "1 2 3 called_off checkpoint stop");
  EXPECT_EQ(actions("", {.signal_in_step = 4}), "1 2 3 eval 4 final checkpoint stop");
  EXPECT_EQ(actions("", {.signal_in_evaluation = 4}), "1 2 3 eval 4 final called_off checkpoint stop");
}

TEST(RunSchedule, ASignalDoesNotStopARunThatOnlyHasToSave) {
  EXPECT_EQ(actions("", {.signal_after_evaluation = 4}), "1 2 3 eval 4 final eval checkpoint finish");
  EXPECT_EQ(actions("--load_best_model_at_end", {.signal_after_evaluation = 4}),
            "1 2 3 eval best 4 eval best checkpoint finish");
  EXPECT_EQ(actions("", {.has_eval_rows = false, .signal_in_step = 4}), "1 2 3 4 final checkpoint finish");
}

TEST(RunSchedule, AResumedRunDoesWhatIsOwedAndNothingTwice) {
  const auto after = [](int64_t step, int64_t evaluated) {
    return Events{.resumed_step = step, .resumed_progress = {.last_step = evaluated}};
  };
  EXPECT_EQ(actions("--save_steps 3", after(3, 0)), "eval 4 final eval checkpoint finish");
  EXPECT_EQ(actions("--save_steps 3", after(3, 3)), "4 final eval checkpoint finish");
  EXPECT_EQ(actions("", after(4, 3)), "final eval finish");
  EXPECT_EQ(actions("--load_best_model_at_end", after(4, 3)), "eval best finish");
  EXPECT_EQ(actions("", after(4, 4)), "final finish");
}

TEST(RunSchedule, SavesByTheClock) {
  EXPECT_EQ(actions("--save_strategy no --save_minutes 1e-12"),
            "1 checkpoint 2 checkpoint 3 eval checkpoint 4 final eval checkpoint finish");
  EXPECT_EQ(actions("--save_strategy no --save_minutes 60"), "1 2 3 eval 4 final eval finish");
}

}  // namespace
}  // namespace ringtune
