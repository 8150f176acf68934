#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/support/error.h"

namespace ringtune {

// Gathers what is wrong with the data, so that one run reports it together.
class DataFaults {
 public:
  static constexpr int64_t kMostCounted = 1000;

  // Rejects at kMostCounted: a file that is wrong throughout need not be read to its end.
  void add(std::string message);
  bool empty() const { return count_ == 0; }
  void reject_if_any() const;

 private:
  std::vector<std::string> first_;
  int64_t count_ = 0;
};

// The message with which `action` rejects its input; empty when it does not.
std::string fault_in(const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.status() != ExitStatus::kBadInput) throw;
    return error.what();
  }
  return "";
}

}  // namespace ringtune
