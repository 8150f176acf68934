#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <utility>

namespace ringtune::chat {

// What is wrong with a template or with its input. Whoever catches it knows the place.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> message, Args&&... args) {
  throw Fault(fmt::format(message, std::forward<Args>(args)...));
}

// Bounds the time and the memory of one rendering. Both grow with the input, so that long chats fit.
class Budget {
 public:
  explicit Budget(size_t input_bytes)
      : most_steps_(kSteps + input_bytes * 10), most_bytes_(kBytes + input_bytes * 4) {}

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > most_steps_) fault("it takes more than {} steps", most_steps_);
  }
  void spend_on_bytes(size_t bytes) { spend(bytes / kBytesPerStep); }
  void check_size(size_t bytes) const {
    if (bytes > most_bytes_) fault("it builds a text or list of more than {} bytes", most_bytes_);
  }

 private:
  static constexpr size_t kSteps = 2'000'000;
  static constexpr size_t kBytes = 8'388'608;
  static constexpr size_t kBytesPerStep = 16;

  size_t most_steps_;
  size_t most_bytes_;
  size_t steps_ = 0;
};

// Counts a level of recursion while it lives.
class Nesting {
 public:
  Nesting(int& depth, int most) : depth_(depth) {
    if (depth_ == most) fault("it nests more than {} levels deep", most);
    ++depth_;
  }
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  int& depth_;
};

}  // namespace ringtune::chat
