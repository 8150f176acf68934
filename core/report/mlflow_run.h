#pragma once

#include <memory>
#include <string>

#include "core/options/output_options.h"
#include "core/support/json.h"

namespace ringtune {

// A run in MLflow. A thread of its own talks to the server, so that nothing there can stop or slow the
// training. While the server is away, the metrics wait for it.
class MlflowRun {
 public:
  // With `resumes`, it goes on with the latest run of the same output_dir. Rejects an environment that names
  // no server.
  MlflowRun(const OutputOptions& options, const OrderedJson& parameters, bool resumes);

  // Takes a line of metrics.jsonl.
  void add_metrics(const OrderedJson& line);
  // Takes summary.json's last status, and waits a few seconds for all to be sent. Any thread may call it.
  void finish(const std::string& status);

 private:
  class Sender;
  std::shared_ptr<Sender> sender_;  // shared with its thread, which nobody waits for
};

}  // namespace ringtune
