#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/support/files.h"

// What the readers of a PyTorch file's parts share.
namespace ringtune {

// A range of bytes in a file.
struct Extent {
  int64_t offset = 0;
  int64_t bytes = 0;
};

// The first rejects a damaged file, and the second a sound one that holds what we do not read.
[[noreturn]] void reject_torch_file(const Path& path, std::string_view cause);
[[noreturn]] void reject_torch_content(const Path& path, std::string_view cause);

// Takes fields from the front of some bytes of a PyTorch file, and rejects the file when they run out.
class ByteReader {
 public:
  ByteReader(Path path, std::string_view bytes, std::string cause_at_end)
      : path_(std::move(path)), rest_(bytes), cause_at_end_(std::move(cause_at_end)) {}

  const Path& path() const { return path_; }
  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count);
  // Takes a line, and returns it without its line feed.
  std::string_view line();
  // Takes a little-endian number of at most eight bytes.
  uint64_t number(size_t width);

 private:
  Path path_;
  std::string_view rest_;
  std::string cause_at_end_;
};

}  // namespace ringtune
