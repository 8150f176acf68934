#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace ringtune {

enum class ExitStatus {
  kDone = 0,
  kFailed = 1,
  kBadInput = 2,
  kDoesNotFit = 3,
  kStopped = 75,
  kInterrupted = 130
};

// A failure that we can explain. Its text names the place, the cause and the fix, and is printed as it is.
class Error : public std::runtime_error {
 public:
  Error(ExitStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  ExitStatus status() const { return status_; }
  // Whether a signal ended the run, which is then no failure.
  bool is_stop() const { return status_ == ExitStatus::kStopped || status_ == ExitStatus::kInterrupted; }

 private:
  ExitStatus status_;
};

// An Error that every rank throws at the same point, so one of them reports it and all end in good order.
class SharedError : public Error {
 public:
  using Error::Error;
};

// Throws an Error for a fault in the user's options or files.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(ExitStatus::kBadInput, fmt::format(message, std::forward<Args>(args)...));
}

// Throws an Error for a fault of the machine, the network or ringtune.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(ExitStatus::kFailed, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace ringtune
