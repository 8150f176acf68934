#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace ringtune {

struct OpTime {
  int64_t calls = 0;
  double seconds = 0;
};

// The time that each op has taken, by its name.
using Profile = std::map<std::string, OpTime>;

}  // namespace ringtune
