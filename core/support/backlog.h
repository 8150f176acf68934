#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace ringtune {

// Text on its way to a reader who may stop reading, or go, and must not hold up the writer.
class Backlog {
 public:
  explicit Backlog(int descriptor) : descriptor_(descriptor) {}

  // Queues the text and waits a moment for the reader, unless that has been in vain before. Beyond a
  // mebibyte, the oldest lines are dropped.
  void add(std::string_view text);
  // Gives up when the reader has taken nothing for so long.
  void flush(std::chrono::milliseconds patience);
  bool is_empty() const { return text_.empty(); }

 private:
  int descriptor_;
  std::string text_;
};

}  // namespace ringtune
