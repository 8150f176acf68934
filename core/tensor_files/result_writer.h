#pragma once

#include <vector>

#include "core/support/folder_writer.h"
#include "core/support/own_files.h"

namespace ringtune {

// An adapter's or a model's files. They wait in a folder of their own until all are whole, so a failed save
// leaves the one before it.
class ResultWriter final : public FolderWriter {
 public:
  // `weight_bytes` is for the message when they do not fit.
  ResultWriter(const Path& folder, int64_t weight_bytes);
  ~ResultWriter() override;
  ResultWriter(const ResultWriter&) = delete;
  ResultWriter& operator=(const ResultWriter&) = delete;

  void add(const std::string& name, const Fill& fill) override;
  // Gives the files their names, in the order that they were added, and removes the rest of an earlier save.
  // Fails if a file of the user's has one of the names.
  void publish(const std::function<bool(const std::string&)>& belongs_to_a_save) const;

 private:
  Path waiting_;
  std::string advice_;
  std::vector<std::string> names_;
  Checksums checksums_;
};

}  // namespace ringtune
