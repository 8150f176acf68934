#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace ringtune {

// Buffers output, so that a reader who stalls or goes away never blocks the writer.
class Backlog {
 public:
  explicit Backlog(int descriptor) : descriptor_(descriptor) {}

  // Queues the text, and waits up to a second for the reader unless earlier text is still queued. Beyond a
  // mebibyte, the oldest lines are dropped.
  void add(std::string_view text);
  // Writes what is queued. Gives up when the reader has taken nothing for `patience`.
  void flush(std::chrono::milliseconds patience);
  bool is_empty() const { return text_.empty(); }

 private:
  int descriptor_;
  std::string text_;
};

}  // namespace ringtune
