// Preloaded, this holds a program between loading its libraries and running any code of its own, and forks it
// for each client. Loading LibTorch takes longer than most of the tests' jobs. Its standard input is the
// listener.
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "tests/fork_server/checked.h"

namespace {

using ringtune::checked;
using Path = std::filesystem::path;

constexpr int kIdleMilliseconds = 20'000;

pid_t clients_parent = 0;

// They are never freed, like a process's own arguments and environment.
std::vector<char*> strings_in(const Path& path) {
  std::vector<char*> strings;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text, '\0');) strings.push_back(strdup(text.c_str()));
  return strings;
}

void take_the_place_of(const Path& client) {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    const int mode = stream == STDIN_FILENO ? O_RDONLY | O_NOCTTY : O_WRONLY | O_APPEND | O_NOCTTY;
    dup2(checked(open((client / "fd" / std::to_string(stream)).c_str(), mode)), stream);
  }
  closefrom(STDERR_FILENO + 1);
  std::filesystem::current_path(client / "cwd");
  clearenv();
  for (char* entry : strings_in(client / "environ")) putenv(entry);

  std::ifstream status(client / "status");
  for (std::string word; status >> word;) {
    if (word == "PPid:") status >> clients_parent;
  }
}

// Tells the client the run's id and then its status. A client that is killed takes the run with it.
[[noreturn]] void watch(pid_t run, int connection) {
  send(connection, &run, sizeof(run), MSG_NOSIGNAL);
  std::array<pollfd, 2> ends{
      {{connection, POLLIN}, {static_cast<int>(syscall(SYS_pidfd_open, run, 0)), POLLIN}}};
  poll(ends.data(), ends.size(), -1);
  if (ends[0].revents != 0) kill(run, SIGKILL);
  int status = 0;
  waitpid(run, &status, 0);
  send(connection, &status, sizeof(status), MSG_NOSIGNAL);
  _exit(0);
}

// Returns only in a run, with its client's folder in /proc.
Path serve() {
  std::signal(SIGCHLD, SIG_IGN);
  for (pollfd listener{STDIN_FILENO, POLLIN}; poll(&listener, 1, kIdleMilliseconds) > 0;) {
    const int connection = checked(accept(STDIN_FILENO, nullptr, nullptr));
    ucred client{};
    socklen_t size = sizeof(client);
    checked(getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &client, &size));
    if (client.uid == geteuid() && fork() == 0) {
      close(STDIN_FILENO);
      std::signal(SIGCHLD, SIG_DFL);
      const pid_t run = checked(fork());
      if (run == 0) return Path("/proc") / std::to_string(client.pid);
      watch(run, connection);
    }
    close(connection);
  }
  _exit(0);
}

}  // namespace

// A rank finds its mpirun through its parent.
extern "C" pid_t getppid() noexcept { return clients_parent; }

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): glibc calls main from here
extern "C" int __libc_start_main(void* main, int /*argc*/, char** /*argv*/, void* init, void* fini,
                                 void* loader_fini, void* stack_end) {
  const Path client = serve();
  take_the_place_of(client);
  std::vector<char*> words = strings_in(client / "cmdline");
  const int count = static_cast<int>(words.size()) - 1;  // the first is the client's own name
  words.push_back(nullptr);
  const auto start = reinterpret_cast<decltype(&__libc_start_main)>(dlsym(RTLD_NEXT, "__libc_start_main"));
  return start(main, count, &words[1], init, fini, loader_fini, stack_end);
}
