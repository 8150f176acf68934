#pragma once

#include <cstdint>
#include <optional>

namespace ringtune {

struct WatchdogOptions {
  double watchdog_timeout = 60;  // seconds; 0: no watchdog
  double stall_timeout = 600;    // seconds
  std::optional<int64_t> watchdog_port;
  int64_t max_restarts = 0;
};

}  // namespace ringtune
