#pragma once

#include <span>
#include <string>

#include "core/support/error.h"

namespace ringtune {

struct LocalJob {
  int64_t ranks;
  int64_t max_restarts;
  bool saves_on_signal;
  double watchdog_timeout;
  std::span<const std::string> arguments;
};

// Runs this program on local ranks under mpirun, which by itself would give them no time to save on a signal.
// When it returns their exit status, none of them is left.
int supervise(const LocalJob& job);

}  // namespace ringtune
