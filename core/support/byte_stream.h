#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "core/support/files.h"

namespace ringtune {

// The content of a file or a pipe from start to end, unpacked if it is gzip.
class ByteStream {
 public:
  explicit ByteStream(const Path& path);
  ~ByteStream();
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  // Fills `into`, except at the end. Returns the count.
  size_t read(std::span<char> into);

  const Path& path() const { return file_.path(); }
  bool is_gzip() const { return inflater_ != nullptr; }
  // How much of the stored file has been read, before any unpacking.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  class Inflater;

  bool refill();

  File file_;
  std::unique_ptr<Inflater> inflater_;
  std::string block_;
  std::span<char> unread_;  // the end of block_
  bool at_end_ = false;
  int64_t bytes_read_ = 0;
};

}  // namespace ringtune
