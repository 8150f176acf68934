#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/report/curve.h"
#include "core/support/json.h"

namespace ringtune {

// What does not change while a run trains.
struct RunOutline {
  std::string title;
  std::vector<std::pair<std::string, std::string>> header;
  std::vector<std::pair<std::string, int64_t>> memory;
  std::map<int64_t, int64_t> rows_by_length;
  int64_t max_length = 0;
  std::vector<std::pair<std::string, int64_t>> class_rows;  // in the training data
};

// A held-out prompt, and what the model made of it.
struct Sample {
  std::string prompt;
  std::optional<std::string> before;  // the untrained model's answer, which a resumed run lacks
  std::optional<std::string> after;
};

// All that the report and the status port show.
struct RunView {
  RunOutline outline;
  OrderedJson summary{{"status", "starting"}};  // as in summary.json
  std::map<std::string, Curve> curves;          // by their names in metrics.jsonl, and tokens_per_second
  std::vector<Sample> samples;

  bool has_begun() const { return summary.contains("steps"); }
  // Adds one line of metrics.jsonl to the curves.
  void add_metrics(const OrderedJson& line);
  // Adds all of that file's.
  void read_metrics(const Path& file);
};

}  // namespace ringtune
