#pragma once

#include <cstdio>
#include <cstdlib>

namespace ringtune {

// A system call's result. A failure ends the process, with a status that ringtune itself never gives.
inline int checked(int result) {
  if (result >= 0) return result;
  std::perror("fork server");
  std::_Exit(127);
}

}  // namespace ringtune
