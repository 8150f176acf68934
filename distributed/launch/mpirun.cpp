#include "distributed/launch/mpirun.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "build_info.h"
#include "core/support/environment.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "distributed/launch/launchers.h"

namespace ringtune {
namespace {

std::vector<std::string> local_launch_flags() {
#ifdef OMPI_MAJOR_VERSION
  // Left alone, mpirun binds each of two ranks to a single core, and spreads ranks over a Slurm allocation.
  std::vector<std::string> flags{"--bind-to", "none", "--host", "localhost", "--oversubscribe"};
  if (geteuid() == 0) flags.emplace_back("--allow-run-as-root");
  // Version 4 wants an ssh client even for a local job, and adds lines of its own to our error message.
  // A wheel may run with another version than it was built with.
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  if (std::string_view(version.data()) < "Open MPI v5")
    flags.insert(flags.end(), {"--mca", "plm", "isolated", "-q"});
  return flags;
#elif defined(MPICH_VERSION)
  // Left alone, it spreads ranks over a Slurm allocation, and has them call back on the host's public name.
  return {"-launcher", "fork", "-hosts", "localhost", "-localhost", "127.0.0.1"};
#else
  return {};
#endif
}

// Returns the child, or -1 with errno set if the program cannot be run.
pid_t start_in_own_session(const std::vector<char*>& words) {
  std::array<int, 2> report{};  // carries exec's errno, and closes if it succeeds
  if (pipe2(report.data(), O_CLOEXEC) != 0) return -1;
  const pid_t child = fork();
  int cause = errno;
  if (child == 0) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    // Schedulers signal every process of a job, and mpirun would kill the ranks before they could save.
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) sigaddset(&blocked, signal);
    sigprocmask(SIG_BLOCK, &blocked, nullptr);
    if (const int nothing = open("/dev/null", O_RDONLY); nothing >= 0) dup2(nothing, STDIN_FILENO);
    execvp(words.front(), words.data());
    cause = errno;
    std::_Exit(write(report[1], &cause, sizeof(cause)) < 0 ? 126 : 127);
  }
  close(report[1]);
  const bool has_failed = child < 0 || TEMP_FAILURE_RETRY(read(report[0], &cause, sizeof(cause))) > 0;
  close(report[0]);
  errno = cause;
  return has_failed ? -1 : child;
}

}  // namespace

std::string default_mpirun() {
#ifdef OMPI_MAJOR_VERSION
  // A wheel takes the Open MPI that it finds, and needs that one's own launcher.
  if (Dl_info library{}; dladdr(dlsym(RTLD_DEFAULT, "MPI_Init"), &library) != 0) {
    std::error_code absent;
    const Path beside =
        std::filesystem::canonical(library.dli_fname, absent).parent_path().parent_path() / "bin/mpirun";
    if (!absent && access(beside.c_str(), X_OK) == 0) return beside;
  }
#endif
  return access(build::kMpirun, X_OK) == 0 ? build::kMpirun : "mpirun";
}

pid_t start_mpirun(int64_t ranks, std::span<const std::string> arguments) {
  if (std::ranges::find(arguments, ":") != arguments.end()) {
    reject("mpirun would read the lone \":\" as the start of another program. Write it as --option=:");
  }
  forget_slurm_step();
  std::vector<std::string> command = local_launch_flags();
  command.insert(command.begin(), environment("RINGTUNE_MPIRUN").value_or(default_mpirun()));
  command.insert(command.end(),
                 {"-np", std::to_string(ranks), std::filesystem::read_symlink("/proc/self/exe")});
  command.insert(command.end(), arguments.begin(), arguments.end());

  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  if (const pid_t child = start_in_own_session(words); child > 0) return child;
  const std::string cause = system_error_text();
  fail("cannot start {} for {} ranks: {}. Load your MPI's module, set RINGTUNE_MPIRUN, or pass --nproc 1.",
       command.front(), ranks, cause);
}

}  // namespace ringtune
