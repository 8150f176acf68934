#pragma once

#include "core/optim/whole_state.h"
#include "core/report/run_report.h"
#include "core/support/held_files.h"
#include "launcher/job/job_weights.h"
#include "launcher/run/resumption.h"

namespace ringtune {

// Writes a run's result and its checkpoints. The methods are collective, and only rank 0 writes.
class Saver {
 public:
  // Reads all that a save needs of the model's files, so that those may go away during the run.
  Saver(Communicator& world, const Job& job, const JobWeights& weights, const WholeState& state,
        Device& device, Resumption& output_dir);

  // Fails unless all ranks hold the same trained values.
  void compare_replicas(int64_t step) const;
  void save_result() const;
  // Only rank 0's `state` and `report` are used. Returns the folder.
  Path save_checkpoint(const RunState& state, RunReport* report) const;
  // Puts the best weights so far back in output_dir, which may since have got those of a later step.
  void restore_best() const;
  // Whether rank 0 can save only with the others' help.
  bool is_sharded() const { return parameters_.is_sharded(); }
  // When output_dir has failed: saves a checkpoint elsewhere, and says where, or why it could not. It is
  // collective only with shards. Only rank 0's `state` and `report` are used, and only it gets the text.
  std::string rescue(const RunState& state, const RunReport* report) const;

 private:
  void write_checkpoint(FolderWriter& writer, const RunState& state, const RunReport& report) const;
  void write_weights(FolderWriter& writer) const;
  std::string save_elsewhere(RunState state, const RunReport& report) const;
  // Like as_first_rank, for work that reads the masters or the moments.
  void as_writer(const std::function<void()>& work) const;
  void publish(const std::function<void(FolderWriter&)>& fill) const;

  Communicator& world_;
  const Job& job_;
  const JobWeights& weights_;
  const Parameters& parameters_;
  const WholeState& state_;
  Device& device_;
  Resumption& output_dir_;
  HeldFiles companions_;
  std::string adapter_config_;
  std::vector<CarriedTensor> carried_;  // from the base model's files, or from the starting adapter's
};

}  // namespace ringtune
