#include "launcher/run/run_output.h"

#include "core/support/log.h"
#include "core/support/warnings.h"
#include "distributed/collectives/together.h"
#include "distributed/launch/supervisor_link.h"

namespace ringtune {
namespace {

// Only a rank itself warns that it ran out of memory.
void gather_warnings(Communicator& world) {
  for (const std::string& list : world.all_gather(json_text(Json(log::warnings())))) {
    for (const Json& warning : Json::parse(list)) log::remember_warning(warning.get<std::string>());
  }
}

}  // namespace

RunOutput::RunOutput(Communicator& world, const RunFacts& facts, const RunState& state, const Saver& saver,
                     Resumption& output_dir, Fingerprints& fingerprints, Monitor* monitor)
    : world_(world),
      recorded_options_(facts.recorded_options),
      saver_(saver),
      output_dir_(output_dir),
      fingerprints_(fingerprints),
      saved_step_(state.step),
      last_checkpoint_(output_dir.checkpoint()) {
  saver.compare_replicas(0);
  as_first_rank(world, [&] {
    output_dir.take_over();
    std::ranges::for_each(state.warnings, log::remember_warning);
    report_ = std::make_unique<RunReport>(facts, state.report, last_checkpoint_, *monitor);
    tell_supervisor(News::kOwnsOutput);
  });
}

void RunOutput::record_step(const RunState& state, const StepReport& step) {
  if (report_) output_dir_.lease().check_if_overdue();
  write_to_report(state, [&] { report_->record(step); });
}

void RunOutput::record_shares(std::span<const double> seconds) {
  if (report_) report_->record_shares(seconds);
}

void RunOutput::record_evaluation(const RunState& state, const OrderedJson& metrics, Verdict verdict) {
  write_to_report(state, [&] { report_->record_evaluation(metrics, verdict); });
}

void RunOutput::record_samples(std::vector<Sample> samples) {
  if (report_) report_->record_samples(std::move(samples));
}

void RunOutput::save_result(const RunState& state) {
  saver_.compare_replicas(state.step);
  write(state, [&] { saver_.save_result(); });
}

void RunOutput::save_checkpoint(const RunState& state) {
  gather_warnings(world_);
  saver_.compare_replicas(state.step);
  write(state, [&] { last_checkpoint_ = saver_.save_checkpoint(completed(state), report_.get()); });
  saved_step_ = state.step;
}

void RunOutput::complete(const RunState& state, const RunReport::Totals& own) {
  RunReport::Totals totals{world_.largest(own.peak_bytes), world_.largest(own.memory_recoveries),
                           own.profile};
  gather_warnings(world_);
  write(state, [&] {
    as_first_rank(world_, [&] {
      totals.fingerprints = fingerprints_.get();
      report_->complete(totals);
      output_dir_.tidy_up();
    });
  });
}

void RunOutput::record_end(const Error& cause) {
  if (report_ && output_dir_.lease().is_held()) report_->record_end(cause);
}

RunState RunOutput::completed(RunState state) const {
  if (!report_) return state;
  state.warnings = log::warnings();
  state.report = report_->progress();
  state.fingerprints = fingerprints_.get();
  state.options = recorded_options_;
  return state;
}

void RunOutput::write_to_report(const RunState& state, const std::function<void()>& work) const {
  if (saver_.is_sharded()) {
    write(state, [&] { as_first_rank(world_, work); });
  } else if (report_) {
    write(state, work);
  }
}

// With shards, `work` fails on all ranks or on none, and all take part in the rescue.
void RunOutput::write(const RunState& state, const std::function<void()>& work) const {
  try {
    work();
  } catch (const Error& error) {
    std::error_code gone;
    const bool is_at_stake = report_ && (saved_step_ != state.step ||
                                         (state.step > 0 && !exists(last_checkpoint_ / kStateFile, gone)));
    const bool is_joint = saver_.is_sharded() && dynamic_cast<const SharedError*>(&error) != nullptr;
    if (!(is_joint ? world_.broadcast(is_at_stake) : is_at_stake && !saver_.is_sharded())) throw;
    const std::string message =
        fmt::format("{}\n{}", error.what(), saver_.rescue(completed(state), report_.get()));
    if (dynamic_cast<const SharedError*>(&error) != nullptr) throw SharedError(ExitStatus::kFailed, message);
    throw Error(ExitStatus::kFailed, message);
  }
}

}  // namespace ringtune
