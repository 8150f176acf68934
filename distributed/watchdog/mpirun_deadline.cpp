#include "distributed/watchdog/mpirun_deadline.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <optional>
#include <sstream>

namespace ringtune {
namespace {

// mpirun takes two seconds to kill ranks that do not go by themselves.
constexpr int kPatienceInTenths = 40;

std::optional<pid_t> nearest_mpirun() {
  constexpr std::array kNames{"(mpirun", "(mpiexec", "(orterun", "(prterun"};
  for (pid_t pid = getppid(); pid > 1;) {
    std::string status;  // "PID (NAME) STATE PARENT ..."
    if (!std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), status)) break;
    if (std::ranges::any_of(kNames, [&](const char* name) { return status.find(name) != std::string::npos; }))
      return pid;
    char state = 0;
    if (!(std::istringstream(status.substr(status.rfind(')') + 1)) >> state >> pid)) break;
  }
  return std::nullopt;
}

}  // namespace

void give_mpirun_a_deadline() {
  const std::optional<pid_t> mpirun = nearest_mpirun();
  const int descriptors = static_cast<int>(std::min(sysconf(_SC_OPEN_MAX), 65536L));
  if (!mpirun || fork() != 0) return;

  // Only system calls from here on. mpirun kills the rank's process group, and waits for its pipes to close.
  setsid();
  for (int descriptor = 0; descriptor < descriptors; ++descriptor) close(descriptor);
  for (int tenths = 0; tenths < kPatienceInTenths; ++tenths) {
    poll(nullptr, 0, 100);
    if (kill(*mpirun, 0) != 0) _exit(0);
  }
  // On a gentler signal, Open MPI 4.1's mpirun crashes with a stack trace.
  kill(*mpirun, SIGKILL);
  _exit(0);
}

}  // namespace ringtune
