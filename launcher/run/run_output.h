#pragma once

#include <memory>

#include "launcher/run/fingerprints.h"
#include "launcher/run/saver.h"

namespace ringtune {

// All that a run writes to output_dir. Every rank calls each method, and only rank 0 writes. If output_dir
// fails, rank 0 saves the work elsewhere, and the error says where. For that, each method takes the run's
// `state`, with its steps, optimiser and evaluations filled in.
class RunOutput {
 public:
  // Takes the folder over, and starts its report. `monitor` is null on all ranks but the first.
  RunOutput(Communicator& world, const RunFacts& facts, const RunState& state, const Saver& saver,
            Resumption& output_dir, Fingerprints& fingerprints, Monitor* monitor);

  void record_step(const RunState& state, const StepReport& step);
  void record_shares(std::span<const double> seconds);
  void record_evaluation(const RunState& state, const OrderedJson& metrics, Verdict verdict);
  void record_samples(std::vector<Sample> samples);

  void restore_best() const { saver_.restore_best(); }
  void save_result(const RunState& state);
  void save_checkpoint(const RunState& state);
  const Path& last_checkpoint() const { return last_checkpoint_; }

  // `own` are this rank's totals.
  void complete(const RunState& state, const RunReport::Totals& own);
  // Records a failure or a stop. It does not communicate.
  void record_end(const Error& cause);

 private:
  RunState completed(RunState state) const;
  void write(const RunState& state, const std::function<void()>& work) const;
  // For `work` that rank 0 does alone.
  void write_to_report(const RunState& state, const std::function<void()>& work) const;

  Communicator& world_;
  OrderedJson recorded_options_;
  const Saver& saver_;
  Resumption& output_dir_;
  Fingerprints& fingerprints_;
  std::unique_ptr<RunReport> report_;  // on rank 0
  int64_t saved_step_;
  Path last_checkpoint_;
};

}  // namespace ringtune
