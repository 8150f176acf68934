#pragma once

#include "core/support/growing_file.h"
#include "core/support/json.h"

namespace ringtune {

// A TensorBoard event file, with Trainer's tags.
class EventFile {
 public:
  // TensorBoard drops what earlier files in the folder have from `first_step` on.
  EventFile(const Path& folder, int64_t first_step);

  // Writes the numbers of one line of metrics.jsonl.
  void add_metrics(const OrderedJson& line);
  void flush() { file_.flush(); }

 private:
  void add_event(int64_t step, const std::string& content);

  GrowingFile file_;
};

}  // namespace ringtune
