#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "core/options/output_options.h"
#include "core/report/event_file.h"
#include "core/report/mlflow_run.h"
#include "core/report/run_view.h"
#include "core/report/status_server.h"

namespace ringtune {

// Shows a run: in report.html, on the status port, in TensorBoard and in MLflow. Only rank 0 has one.
class Monitor {
 public:
  // Opens the port at once, so that one which is taken is refused before any weight is loaded. Writes
  // nothing.
  explicit Monitor(const OutputOptions& options);

  // `metrics` is the metrics.jsonl of the steps up to `step`, or empty.
  void begin(RunOutline outline, const OrderedJson& options, const Path& metrics, int64_t step);
  void add_metrics(const OrderedJson& line);
  void set_samples(std::vector<Sample> samples);
  // Takes summary.json's figures. The page is written every few seconds, and when the run has ended. Any
  // thread may call it.
  void show(OrderedJson summary);
  void flush();

 private:
  using Clock = std::chrono::steady_clock;
  RunView snapshot() const;
  std::optional<StatusServer::Document> document_at(std::string_view path) const;
  void write_page();

  Path page_;
  OutputOptions options_;
  std::optional<EventFile> events_;
  std::optional<MlflowRun> mlflow_;
  std::atomic<bool> has_warned_ = false;

  // Held only to change or copy these, so that no client can keep the training waiting.
  mutable std::mutex mutex_;
  RunView view_;
  Clock::time_point next_page_;

  std::optional<StatusServer> server_;  // last, as its thread reads the others
};

}  // namespace ringtune
