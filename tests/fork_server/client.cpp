// Usage: forked PROGRAM ARGUMENT...
// Has a server that has loaded PROGRAM's libraries fork the run, and stands in for that process: it passes
// signals on, and ends as the run does. FORK_SERVER_GROUP keeps one set of tests from using another's
// servers.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "tests/fork_server/checked.h"

namespace {

using ringtune::checked;

// A fork cannot take these from its client, since the loader and the libraries read them before main.
constexpr std::array kEarlyVariables{"CUBLAS",  "CUDA_LAUNCH", "DNNL_",   "FORK_SERVER_", "GLIBC_",
                                     "GOMP_",   "LD_",         "MALLOC_", "MKL",          "OMP_",
                                     "ONEDNN_", "PYTORCH_",    "TORCH_"};
constexpr std::array kInheritedState{"Umask", "Uid", "Gid", "SigBlk", "SigIgn", "CapEff", "Cpus_allowed"};

pid_t run = 0;

bool starts_with_any(std::string_view text, std::span<const char* const> starts) {
  return std::ranges::any_of(starts, [&](const char* start) { return text.starts_with(start); });
}

// All that a fork would inherit from the server. Clients that differ in any of it get different servers.
std::string inheritance(const char* program) {
  std::set<std::string> facts{program};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (starts_with_any(*entry, kEarlyVariables)) facts.emplace(*entry);
  }
  // The ranks of a real job have their memory at different addresses.
  if (const char* rank = std::getenv("OMPI_COMM_WORLD_RANK")) facts.emplace(rank);
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (starts_with_any(line, kInheritedState)) facts.insert(line);
  }
  for (const char* path : {"/proc/self/limits", "/proc/self/cgroup"}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) facts.insert(line);
  }
  for (const auto& name_space : std::filesystem::directory_iterator("/proc/self/ns"))
    facts.insert(std::filesystem::read_symlink(name_space));
  std::string all;
  for (const std::string& fact : facts) all.append(fact).push_back('\n');
  return all;
}

void start_server(int listener, char* program) {
  if (fork() != 0) return;
  setsid();
  // Whoever reads the client's output waits until every copy of it is closed.
  dup2(listener, STDIN_FILENO);
  const int nowhere = checked(open("/dev/null", O_WRONLY));
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, stream);
  closefrom(STDERR_FILENO + 1);
  const char* preloaded = std::getenv("LD_PRELOAD");
  const auto library = std::filesystem::read_symlink("/proc/self/exe").replace_filename("libfork_server.so");
  setenv("LD_PRELOAD", (library.string() + " " + (preloaded != nullptr ? preloaded : "")).c_str(), 1);
  execl(program, program, nullptr);
  _exit(1);
}

const sockaddr* general(const sockaddr_un& address) { return reinterpret_cast<const sockaddr*>(&address); }

// The socket's name is abstract, so it goes with its server. The client that can bind it starts one.
sockaddr_un find_or_start_server(char* program) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string name = "ringtune-" + std::to_string(std::hash<std::string>{}(inheritance(program)));
  std::ranges::copy(name, &address.sun_path[1]);

  const int listener = checked(socket(AF_UNIX, SOCK_SEQPACKET, 0));
  if (bind(listener, general(address), sizeof(address)) == 0 && listen(listener, SOMAXCONN) == 0)
    start_server(listener, program);
  close(listener);
  return address;
}

bool receive(int connection, int& number) {
  return TEMP_FAILURE_RETRY(read(connection, &number, sizeof(number))) == sizeof(number);
}

// Returns false if the server does not answer, as when it is just starting or ending.
bool start_run(int connection, const sockaddr_un& server) {
  // The run may be under way before its id arrives, so signals wait until they can be passed on.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  const bool started = connect(connection, general(server), sizeof(server)) == 0 && receive(connection, run);
  if (started) {
    for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGUSR1})
      std::signal(signal, [](int received) { kill(run, received); });
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return started;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const sockaddr_un server = find_or_start_server(argv[1]);
  const int connection = checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!start_run(connection, server)) return checked(execv(argv[1], &argv[1]));

  int status = 0;
  if (!receive(connection, status)) std::abort();
  if (WIFSIGNALED(status)) {
    std::signal(WTERMSIG(status), SIG_DFL);
    std::raise(WTERMSIG(status));
  }
  return WEXITSTATUS(status);
}
