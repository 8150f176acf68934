#pragma once

#include <chrono>
#include <optional>

#include "core/support/folder_writer.h"

namespace ringtune {

// A file that is appended to. On storage that cannot append, it is written anew now and then.
class GrowingFile {
 public:
  // The file starts as a copy of `earlier`, or empty.
  GrowingFile(Path path, const std::optional<Path>& earlier);

  void add(std::string_view bytes);
  void flush();
  void copy_to(FolderWriter& writer) const;

 private:
  bool append();
  void write_all(const FolderWriter::Write& write) const;

  Path path_;
  int64_t whole_bytes_ = 0;  // a failed append may leave more
  bool can_append_ = true;
  std::string pending_;
  std::chrono::steady_clock::time_point flushed_;
};

}  // namespace ringtune
