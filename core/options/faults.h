#pragma once

#include <limits>
#include <map>
#include <string>
#include <utility>

#include "core/support/error.h"

namespace ringtune {

// Where a flag sorts among the lines of the file.
inline constexpr int kAfterFile = std::numeric_limits<int>::max();

// Collects what is wrong with the settings, so that one run names all of it.
class Faults {
 public:
  // Runs `step`, and keeps its rejection if there is one.
  template <class Step>
  void check(int line, const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      if (error.status() != ExitStatus::kBadInput) throw;
      add(line, error.what());
    }
  }

  void add(int line, std::string message) { faults_.emplace(line, std::move(message)); }

  // Rejects with all the faults, in the order of their lines.
  void reject_if_any() const;

 private:
  std::multimap<int, std::string> faults_;  // by line
};

}  // namespace ringtune
