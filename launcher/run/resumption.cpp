#include "launcher/run/resumption.h"

#include "core/checkpoint/output_folder.h"
#include "core/options/checkpoint_options.h"
#include "core/options/evaluation_options.h"
#include "core/options/model_options.h"
#include "core/options/output_options.h"
#include "core/support/environment.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/support/ordered_json.h"
#include "core/support/own_files.h"
#include "core/tensor_files/result_writer.h"
#include "core/weights/adapter_config.h"
#include "core/weights/training_record.h"
#include "distributed/collectives/together.h"
#include "distributed/launch/supervisor_link.h"

namespace ringtune {
namespace {

// Empty unless a run has completed there, and its result is still there.
std::string summary_of_finished_run(const Path& folder) {
  if (std::error_code absent;
      !std::filesystem::exists(folder / kSummaryFile, absent) || !holds_weights(folder))
    return "";
  std::string text = read_file(folder / kSummaryFile);
  const OrderedJson summary = parse_in_order(text);
  return summary.contains("fingerprints") && summary.value("status", OrderedJson()) == "completed" ? text
                                                                                                   : "";
}

bool wants_newest(const FrozenOptions& options) {
  return options.checkpoint().resume_from_checkpoint == kNewestCheckpoint || environment(kRestartedVariable);
}

bool replaces_its_adapter(const FrozenOptions& options) {
  std::error_code absent;
  return !options.model().adapter.empty() &&
         std::filesystem::equivalent(options.model().adapter, options.output().output_dir, absent);
}

std::string kept_starting_adapter(const FrozenOptions& options) {
  const Path start = Path(options.output().output_dir) / kStartFolder;
  std::error_code absent;
  const bool is_kept = replaces_its_adapter(options) && exists(start / kAdapterConfigFile, absent) &&
                       summary_of_finished_run(options.output().output_dir).empty();
  return is_kept ? start.string() : "";
}

// The configuration comes last, and so shows that the copy is whole.
void keep_starting_adapter(const Path& folder) {
  ResultWriter writer(folder / kStartFolder, static_cast<int64_t>(file_size(folder / kAdapterWeightsFile)));
  for (const Path& file : std::filesystem::directory_iterator(folder)) {
    if (is_result_file(file.filename(), Output::kAdapter) && file.filename() != kAdapterConfigFile)
      writer.add_copy(file.filename(), file);
  }
  writer.add_copy(kAdapterConfigFile, folder / kAdapterConfigFile);
  writer.publish([](const std::string& /*name*/) { return false; });
}

}  // namespace

Resumption::Resumption(Communicator& world, const FrozenOptions& options)
    : options_(options), store_(options.output().output_dir) {
  std::string state;
  std::string summary;
  std::vector<std::string> classes;
  as_first_rank(world, [&] {
    check_output_folder(options, output_of(options));
    check_inputs_outlast_the_run();
    lease_ = std::make_unique<FolderLease>(options.output().output_dir);
    if (wants_newest(options)) summary = summary_of_finished_run(options.output().output_dir);
    if (const std::optional<Path> chosen = choose_checkpoint()) {
      checkpoint_ = *chosen;
      state = read_file(checkpoint_ / kStateFile);
    }
    continues_output_dir_ = wants_newest(options) || (!checkpoint_.empty() && store_.holds(checkpoint_));
    if (summary.empty()) check_may_start();
    if (state.empty() && summary.empty()) return;
    const auto record = TrainingRecord::read(state.empty() ? Path(options.output().output_dir) : checkpoint_);
    if (record && !record->takes_indices) classes = record->classes;
  });
  classes = Json::parse(world.broadcast(json_text(Json(classes)))).get<std::vector<std::string>>();
  checkpoint_ = world.broadcast(checkpoint_.string());
  state = world.broadcast(state);
  summary = world.broadcast(summary);

  together(world, [&] {
    if (!state.empty()) state_ = RunState::from_text(state, checkpoint_ / kStateFile);
    if (!summary.empty()) finished_ = parse_in_order(summary);
    if (state_) {
      earlier_.emplace(checkpoint_, state_->options, state_->fingerprints, classes);
    } else if (!summary.empty()) {
      earlier_.emplace(options.output().output_dir, finished_.at("options"), finished_.at("fingerprints"),
                       classes);
    }
    starting_adapter_ = kept_starting_adapter(options);
  });
}

std::optional<Path> Resumption::choose_checkpoint() {
  if (wants_newest(options_)) {
    if (std::optional<Path> newest = store_.newest_sound()) return newest;
  }
  const std::string& asked = options_.checkpoint().resume_from_checkpoint;
  if (asked.empty() || asked == kNewestCheckpoint) return std::nullopt;
  require_sound_checkpoint(asked);
  return asked;
}

// The inputs are read again at each restart, and checkpoints get replaced and removed.
void Resumption::check_inputs_outlast_the_run() const {
  for (const auto& [name, path] : {std::pair("adapter", options_.model().adapter),
                                   {"model_name_or_path", options_.model().model_name_or_path}}) {
    if (path.empty() || !store_.holds(path)) continue;
    reject(
        "{}: {} is a checkpoint in output_dir. To go on with its run, pass it as resume_from_checkpoint "
        "instead. For a new run, choose another output_dir.",
        name, path);
  }
}

bool Resumption::has_finished(int64_t total_steps, int64_t trained_values) const {
  if (finished_.is_null() || finished_.at("trained_parameters") != trained_values) return false;
  const auto steps = finished_.at("steps").get<int64_t>();
  const OrderedJson& patience = finished_.at("options").at("early_stopping_patience");
  const bool would_stop_again =
      steps < finished_.at("total_steps").get<int64_t>() && patience.is_number() &&
      options_.evaluation().early_stopping_patience.value_or(INT64_MAX) <= patience.get<int64_t>();
  return steps == total_steps || (steps < total_steps && would_stop_again);
}

void Resumption::check_may_start() const {
  check_no_users_files(options_.output().output_dir, output_of(options_), /*logs=*/true);
  if (options_.output().overwrite_output_dir) return;
  if (continues_output_dir_ && checkpoint_.empty()) check_no_lost_checkpoint();
  for (const CheckpointStore::Entry& entry : store_.list()) {
    if (entry.is_foreign) {
      reject(
          "output_dir: {} is not a checkpoint of ringtune's. Choose another folder; "
          "adapter can start from its weights.",
          entry.folder.string());
    }
    if (continues_output_dir_ || entry.sequence < 0) continue;
    reject(
        "output_dir: {} already holds {}, such as {}. Go on with --resume_from_checkpoint auto, choose "
        "another folder, or pass --overwrite_output_dir.",
        options_.output().output_dir,
        holds_weights(options_.output().output_dir) ? "a result and checkpoints" : "checkpoints",
        entry.folder.filename().string());
  }
  if (continues_output_dir_ && (!checkpoint_.empty() || holds_unfinished_run(options_.output().output_dir)))
    return;
  check_no_result(options_);
}

// A first save that was killed has lost nothing, and is no reason to refuse.
void Resumption::check_no_lost_checkpoint() const {
  const Path folder = options_.output().output_dir;
  const std::vector<CheckpointStore::Entry> entries = CheckpointStore(folder).list();
  const bool was_whole = !entries.empty() && entries.front().sequence >= 0;
  const bool has_left_work = has_had_checkpoint(folder) && (!entries.empty() || holds_weights(folder));
  if (!was_whole && !has_left_work) return;
  reject(
      "output_dir: {} holds the work of an earlier run, but no sound checkpoint to go on from. Restore one, "
      "choose another folder, or pass --overwrite_output_dir to start afresh over it.",
      options_.output().output_dir);
}

void Resumption::check_room_for_checkpoints(int64_t total_steps) const {
  const int64_t done = state_ ? state_->step : 0;
  for (const CheckpointStore::Entry& entry : store_.list()) {
    // An earlier run's checkpoint that stayed could be taken for this run's.
    const bool is_in_the_way =
        (entry.step > done && entry.step <= total_steps) || (!continues_output_dir_ && !entry.is_foreign);
    if (const std::optional<Path> theirs = is_in_the_way ? users_part_of(entry.folder) : std::nullopt) {
      reject(
          "output_dir: ringtune did not write {}, and this run might have to replace it. Choose another "
          "folder, or move it away.",
          theirs->string());
    }
  }
}

void Resumption::clear_leftovers() const {
  if (!continues_output_dir_ || checkpoint_.empty()) return;
  store_.remove_unfinished();
  const ResultWriter clears_a_killed_save(options_.output().output_dir, 0);
}

void Resumption::tidy_up() const {
  std::error_code ignored;
  std::filesystem::remove_all(Path(options_.output().output_dir) / kStartFolder, ignored);
}

void Resumption::take_over() {
  lease_->check();
  // A restart must not begin with what this run has saved over its adapter.
  if (replaces_its_adapter(options_) && starting_adapter_.empty()) {
    tidy_up();
    keep_starting_adapter(options_.output().output_dir);
  }
  if (!continues_output_dir_ && options_.output().overwrite_output_dir) {
    // The summary is removed first, so that a kill cannot leave a finished run's summary without its
    // checkpoints and metrics.
    std::filesystem::remove(Path(options_.output().output_dir) / kSummaryFile);
    store_.keep_only(0);
  }
  if (continues_output_dir_ && !wants_newest(options_)) store_.make_newest(checkpoint_);
  if (wants_newest(options_) && checkpoint_.empty())
    log::note(fmt::format("{} has no checkpoint to resume, so this starts at step 1.",
                          options_.output().output_dir));
}

}  // namespace ringtune
