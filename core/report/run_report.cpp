#include "core/report/run_report.h"

#include <algorithm>
#include <cmath>

#include "core/checkpoint/output_folder.h"
#include "core/memory/plan_text.h"
#include "core/optim/lr_scheduler.h"
#include "core/options/data_options.h"
#include "core/options/device_options.h"
#include "core/options/output_options.h"
#include "core/report/closing.h"
#include "core/report/model_card.h"
#include "core/support/activity.h"
#include "core/support/error.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/support/own_files.h"
#include "core/support/units.h"
#include "core/support/warnings.h"

namespace ringtune {
namespace {

std::string write_summary(const Path& folder, const OrderedJson& summary) {
  std::string text = json_text(summary, 2) + "\n";
  write_file(folder / kSummaryFile, text);
  return text;
}

void write_ended_summary(const Path& folder, OrderedJson summary, const Error& cause, Monitor& monitor) {
  summary["status"] = cause.is_stop() ? "stopped" : "failed";
  if (!cause.is_stop()) summary["error"] = cause.what();
  summary["warnings"] = log::warnings();
  write_summary(folder, summary);
  monitor.show(summary);
}

// Removes what a kill left of the files that are written again and again.
void remove_partial_files(const Path& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".partial" && entry.is_regular_file(ignored) && is_own_file(entry.path()))
      std::filesystem::remove(entry.path(), ignored);
  }
}

RunOutline outline_of(const RunFacts& facts) {
  return {facts.options.output().output_dir,           header_of(facts), facts.memory, facts.rows_by_length,
          facts.options.data().max_length.value_or(0), facts.class_rows};
}

}  // namespace

RunReport::RunReport(RunFacts facts, ReportProgress progress, const Path& resumed, Monitor& monitor)
    : facts_(std::move(facts)),
      progress_(std::move(progress)),
      resumed_(resumed),
      last_checkpoint_(resumed),
      metrics_(Path(facts_.options.output().output_dir) / kMetricsFile,
               resumed.empty() ? std::nullopt : std::optional(resumed / kMetricsFile)),
      monitor_(monitor),
      compute_seconds_(facts_.ranks.size()) {
  remove_partial_files(facts_.options.output().output_dir);
  monitor_.begin(outline_of(facts_), facts_.recorded_options,
                 resumed.empty() ? Path() : resumed / kMetricsFile, progress_.last.step);
  write_running_summary();
}

RunReport::~RunReport() { activity::set_last_words(nullptr); }

void RunReport::write_running_summary() const {
  const OrderedJson running = summary();
  write_summary(facts_.options.output().output_dir, running);
  monitor_.show(figures());
  activity::set_last_words([running, folder = facts_.options.output().output_dir, &monitor = monitor_](
                               const Error& cause) { write_ended_summary(folder, running, cause, monitor); });
}

void RunReport::record(const StepReport& step) {
  progress_.last = step;
  progress_.skipped_steps += step.skipped ? 1 : 0;
  progress_.tokens += step.tokens;
  progress_.seconds += step.seconds;
  totals_.peak_bytes = step.peak_bytes;
  progress_.unlogged_loss += step.loss;
  progress_.unlogged_steps += 1;
  for (const auto& [name, value] : step.figures) {
    if (!std::isfinite(value)) continue;
    const auto [sum, steps] = progress_.unlogged_figures.value(name, std::pair(0.0, 0.0));
    progress_.unlogged_figures[name] = {sum + value, steps + 1};
  }

  const int64_t interval =
      std::max<int64_t>(1, steps_from(facts_.options.output().logging_steps, facts_.total_steps));
  const bool is_logged = progress_.last.step % interval == 0 || progress_.last.step == facts_.total_steps ||
                         (progress_.last.step == 1 && facts_.options.output().logging_first_step);
  const double loss = unlogged_loss();
  if (is_logged) write_metrics();

  const double seconds_left = progress_.seconds / static_cast<double>(progress_.last.step) *
                              static_cast<double>(facts_.total_steps - progress_.last.step);
  const std::string line =
      fmt::format("step {}/{}  loss {:.4f}  {:.0f} tokens/s  {}  {} left", step.step, facts_.total_steps,
                  loss, tokens_per_second(), format_bytes(totals_.peak_bytes), format_duration(seconds_left));
  // A log gets the first step too, to show that the job is alive.
  if (is_logged || step.step == 1) log::note(line);
  log::status(fmt::format("{} {}", log::bar(step.step, facts_.total_steps), line));
}

void RunReport::record_shares(std::span<const double> seconds) {
  if (seconds.size() == 1) seconds = {&progress_.last.seconds, 1};
  for (size_t rank = 0; rank < seconds.size(); ++rank) compute_seconds_[rank] += seconds[rank];
  slowest_seconds_ += std::ranges::max(seconds);
  monitor_.show(figures());
}

// A number that is not finite is written as null. Callers update progress_ first, so that a run whose log
// cannot be written can still save it.
void RunReport::add_line(const OrderedJson& line) {
  metrics_.add(json_text(line) + "\n");
  monitor_.add_metrics(line);
}

void RunReport::flush() {
  metrics_.flush();
  monitor_.flush();
}

void RunReport::write_metrics() {
  const StepReport& step = progress_.last;
  OrderedJson line{{"step", step.step},
                   {"epoch", step.epoch},
                   {"loss", unlogged_loss()},
                   {"grad_norm", step.gradient_norm},
                   {"learning_rate", step.learning_rate},
                   {"tokens", step.tokens},
                   {"step_seconds", step.seconds}};
  for (const auto& [name, sum] : progress_.unlogged_figures.items())
    line[name] = sum[0].get<double>() / sum[1].get<double>();
  progress_.unlogged_figures.clear();
  if (facts_.options.device().dtype == Precision::kFloat16) line["loss_scale"] = step.loss_scale;
  if (facts_.options.output().profile) line["driver_allocations"] = step.driver_allocations;
  last_loss_ = unlogged_loss();
  progress_.unlogged_loss = 0;
  progress_.unlogged_steps = 0;
  add_line(line);
}

void RunReport::record_evaluation(const OrderedJson& metrics, Verdict verdict) {
  if (verdict.stops && progress_.unlogged_steps > 0) write_metrics();
  progress_.last_evaluation = {{"step", progress_.last.step}, {"epoch", progress_.last.epoch}};
  progress_.last_evaluation.update(metrics);
  if (verdict.is_best) progress_.best_evaluation = progress_.last_evaluation;
  add_line(progress_.last_evaluation);

  monitor_.show(figures());
  log::note(fmt::format("step {}/{}{}", progress_.last.step, facts_.total_steps, scores_of(metrics)));
  if (verdict.stops && progress_.last.step < facts_.total_steps)
    log::note("Stopping early: the evaluations have stopped improving.");
}

void RunReport::record_checkpoint(const Path& folder) {
  last_checkpoint_ = folder;
  flush();
  write_running_summary();
  log::note("Saved " + folder.string());
}

void RunReport::complete(const Totals& totals) {
  totals_ = totals;
  if (progress_.unlogged_steps > 0) write_metrics();
  flush();
  activity::set_last_words(nullptr);
  OrderedJson completed = summary();
  completed["status"] = "completed";
  completed["fingerprints"] = totals.fingerprints;
  write_model_card(facts_, completed);
  completed["warnings"] = log::warnings();  // the card may have added one
  const std::string text = write_summary(facts_.options.output().output_dir, completed);
  monitor_.show(completed);
  print_closing(facts_.options, completed);
  if (facts_.options.output().json) fmt::print("{}", text);
}

void RunReport::record_end(const Error& cause) {
  try {
    write_ended_summary(facts_.options.output().output_dir, summary(), cause, monitor_);
    flush();
  } catch (const Error& error) {
    // The first failure is the one to report, and may well be the same full disk.
    log::warn(error.what());
  }
}

OrderedJson RunReport::figures() const {
  OrderedJson summary{{"status", "running"},
                      {"steps", progress_.last.step},
                      {"total_steps", facts_.total_steps},
                      {"skipped_steps", progress_.skipped_steps},
                      {"world_size", facts_.ranks.size()},
                      {"train_rows", facts_.train_rows},
                      {"trained_parameters", facts_.trained_values},
                      {"tokens", progress_.tokens},
                      {"train_seconds", progress_.seconds},
                      {"tokens_per_second", tokens_per_second()},
                      {"peak_memory_bytes", totals_.peak_bytes},
                      {"planned_memory_bytes", facts_.planned_bytes},
                      {"memory_recoveries", totals_.memory_recoveries},
                      {"plan", as_json(facts_.plan)},
                      {"warnings", log::warnings()}};
  if (last_loss_) summary["last_loss"] = *last_loss_;
  if (!progress_.last_evaluation.is_null()) summary["last_evaluation"] = progress_.last_evaluation;
  if (!progress_.best_evaluation.is_null()) summary["best_evaluation"] = progress_.best_evaluation;
  if (!resumed_.empty()) summary["resumed_from"] = resumed_.string();
  if (!last_checkpoint_.empty()) summary["last_checkpoint"] = last_checkpoint_.string();
  if (!facts_.model_commit.empty()) summary["model_commit"] = facts_.model_commit;
  for (size_t index = 0; const RankFacts& rank : facts_.ranks) {
    const double seconds = compute_seconds_[index++];
    summary["ranks"].push_back({{"host", rank.host},
                                {"device", rank.device},
                                {"threads", rank.threads},
                                {"plan", rank.plan},
                                {"compute_seconds", seconds},
                                {"waiting_seconds", slowest_seconds_ - seconds}});
  }
  for (const auto& [name, time] : totals_.profile.value_or(Profile{})) {
    summary["profile"][name] = {{"calls", time.calls}, {"seconds", time.seconds}};
  }
  return summary;
}

OrderedJson RunReport::summary() const {
  OrderedJson summary = figures();
  if (!facts_.class_rows.empty())
    summary["train_class_rows"] = OrderedJson::object_t(facts_.class_rows.begin(), facts_.class_rows.end());
  summary["options"] = facts_.recorded_options;
  return summary;
}

}  // namespace ringtune
