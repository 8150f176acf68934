#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/support/files.h"

namespace ringtune {

// Writes a set of files that belong together, such as a checkpoint. Each is written once, from start to end.
class FolderWriter {
 public:
  using Write = std::function<void(std::string_view)>;
  using Fill = std::function<void(const Write&)>;

  explicit FolderWriter(Path folder) : folder_(std::move(folder)) {}
  virtual ~FolderWriter() = default;
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;

  const Path& folder() const { return folder_; }
  virtual void add(const std::string& name, const Fill& fill) = 0;

  void add_text(const std::string& name, std::string_view text) {
    add(name, [&](const Write& write) { write(text); });
  }
  void add_copy(const std::string& name, const Path& source) {
    add(name, [&](const Write& write) { read_in_pieces(source, write); });
  }

 protected:
  struct Written {
    int64_t bytes = 0;
    std::string sha256;
  };

  // Flushes the file to the disk. A failure to write it ends with `advice`.
  static Written write_through(const Path& path, const Fill& fill, const std::string& advice);

 private:
  Path folder_;
};

}  // namespace ringtune
