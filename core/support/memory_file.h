#pragma once

#include "core/support/files.h"

namespace ringtune {

// A file that is on no disk, and goes with this object.
class MemoryFile {
 public:
  MemoryFile();
  explicit MemoryFile(std::string_view content);
  ~MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  int descriptor() const { return descriptor_; }
  // A path to the file, which only this process can open.
  Path path() const;

 private:
  int descriptor_;
};

}  // namespace ringtune
