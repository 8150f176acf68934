#pragma once

#include <optional>
#include <string>

#include "core/checkpoint/run_state.h"
#include "core/report/header.h"
#include "core/report/monitor.h"
#include "core/support/error.h"
#include "core/support/growing_file.h"
#include "kernels/profile.h"

namespace ringtune {

// Writes metrics.jsonl, summary.json and the progress line, and updates the monitor. Only rank 0 has one.
class RunReport {
 public:
  struct Totals {
    int64_t peak_bytes = 0;  // the largest of any rank, as is the next
    int64_t memory_recoveries = 0;
    std::optional<Profile> profile;
    nlohmann::ordered_json fingerprints;
  };

  // `resumed` is the checkpoint that `progress` is from, or empty. The metrics go back to that checkpoint's.
  RunReport(RunFacts facts, ReportProgress progress, const Path& resumed, Monitor& monitor);
  ~RunReport();
  RunReport(const RunReport&) = delete;
  RunReport& operator=(const RunReport&) = delete;

  void record(const StepReport& step);
  // Records each rank's compute time in that step. A lone rank's is the whole step's.
  void record_shares(std::span<const double> seconds);
  // Records an evaluation of the weights after the last recorded step.
  void record_evaluation(const nlohmann::ordered_json& metrics, Verdict verdict);
  void record_samples(std::vector<Sample> samples) { monitor_.set_samples(std::move(samples)); }
  void record_checkpoint(const Path& folder);
  void complete(const Totals& totals);
  // Records a failure, or a stop by a signal.
  void record_end(const Error& cause);

  const ReportProgress& progress() const { return progress_; }
  void copy_metrics_to(FolderWriter& writer) const { metrics_.copy_to(writer); }

 private:
  double tokens_per_second() const {
    return progress_.seconds > 0 ? static_cast<double>(progress_.tokens) / progress_.seconds : 0;
  }
  // As in Trainer, a logged loss is the mean over the steps since the last line.
  double unlogged_loss() const {
    return progress_.unlogged_loss / static_cast<double>(progress_.unlogged_steps);
  }
  void write_metrics();
  void add_line(const OrderedJson& line);
  void flush();
  // The summary without its options and classes, which take longer.
  OrderedJson figures() const;
  OrderedJson summary() const;
  void write_running_summary() const;

  RunFacts facts_;
  ReportProgress progress_;
  Totals totals_;
  Path resumed_;
  Path last_checkpoint_;
  GrowingFile metrics_;
  Monitor& monitor_;
  std::vector<double> compute_seconds_;  // by rank, since this start
  double slowest_seconds_ = 0;
  std::optional<double> last_loss_;
};

}  // namespace ringtune
