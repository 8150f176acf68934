#pragma once

#include "core/checkpoint/checkpoint_store.h"
#include "core/checkpoint/earlier_run.h"
#include "core/checkpoint/folder_lease.h"
#include "core/checkpoint/run_state.h"
#include "core/ranks/communicator.h"
#include "launcher/job/resolve.h"

namespace ringtune {

// What output_dir and resume_from_checkpoint say of where a run starts. Only rank 0 looks at the files.
class Resumption {
 public:
  // Collective. Takes output_dir for this job, and rejects one in which the run would replace another's work.
  Resumption(Communicator& world, const FrozenOptions& options);

  // The state to resume from. Nothing for a fresh start.
  const std::optional<RunState>& state() const { return state_; }
  const Path& checkpoint() const { return checkpoint_; }
  // The run of the checkpoint, or else one that has finished in output_dir. Null if there is none.
  const EarlierRun* earlier() const { return earlier_ ? &*earlier_ : nullptr; }
  // The copy of the adapter that the run began with, if the run has since saved over the original. Otherwise
  // empty.
  const std::string& starting_adapter() const { return starting_adapter_; }

  // Whether output_dir holds the result of all that is asked for.
  bool has_finished(int64_t total_steps, int64_t trained_values) const;

  // The rest is for rank 0.
  const FolderLease& lease() const { return *lease_; }
  CheckpointStore& store() { return store_; }
  // Rejects a fresh start over a finished run. Call it once that run is known not to suffice.
  void check_may_start() const;
  // Rejects a run that might save a checkpoint over something of the user's.
  void check_room_for_checkpoints(int64_t total_steps) const;
  // Removes what a killed save has left, which may take the room that the next one needs.
  void clear_leftovers() const;
  // Just before the first step: removes another run's checkpoints, which overwrite_output_dir has given up.
  void take_over();
  // Call this when the run has completed.
  void tidy_up() const;

 private:
  std::optional<Path> choose_checkpoint();
  void check_inputs_outlast_the_run() const;
  void check_no_lost_checkpoint() const;

  FrozenOptions options_;
  std::unique_ptr<FolderLease> lease_;
  CheckpointStore store_;
  bool continues_output_dir_ = false;
  Path checkpoint_;
  std::optional<RunState> state_;
  nlohmann::ordered_json finished_;  // the summary of a run that completed in output_dir
  std::optional<EarlierRun> earlier_;
  std::string starting_adapter_;
};

// For open_job. `resumption` is null if output_dir was refused: the job's own faults are then reported with
// that.
inline JobRequest training_request(const DeviceSpec& device, const Resumption* resumption) {
  if (resumption == nullptr) return {JobKind::kTrain, device};
  return {JobKind::kTrain, device, resumption->earlier(), resumption->starting_adapter()};
}

}  // namespace ringtune
