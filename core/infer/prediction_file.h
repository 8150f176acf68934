#pragma once

#include <span>

#include "core/support/files.h"

namespace ringtune {

// The output_file of predict or eval: JSON Lines or CSV, by its name. It appears only when it is whole.
class PredictionFile {
 public:
  // Rejects a file of another kind, one that exists, and a place that cannot be written.
  explicit PredictionFile(const Path& path);

  // Lines of JSON, each with its line break. With `classes`, each ends in an object that has a score for
  // each.
  void add(std::string_view lines, std::span<const std::string> classes);
  void finish();

 private:
  Path path_;
  bool is_csv_;
  bool has_header_ = false;
  AtomicFile file_;
};

}  // namespace ringtune
