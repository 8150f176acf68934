#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace ringtune {

// The other ranks that the launcher has started on this node. Until the ranks have met, only /proc can tell
// which of them is missing.
class Neighbours {
 public:
  // Gives a message that names a rank which has not run for `deadline` seconds. Of the ranks that do run,
  // only the one with the lowest process id gets it.
  std::optional<std::string> frozen_after(double seconds, double deadline);
  // A line that names this node's ranks that have run lately. Only the lowest of them gets it. Nothing can
  // see a rank that is frozen alone on its node, so the user finds it as the one that no line names.
  std::optional<std::string> roll_call(double waited_seconds) const;

 private:
  struct Process {
    int64_t ticks = -1;
    double still_seconds = 0;
  };

  std::map<int, Process> processes_;  // by id; ended ones stay, since they may have given the message
};

}  // namespace ringtune
