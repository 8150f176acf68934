#include "distributed/launch/capture.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "core/support/activity.h"
#include "core/support/environment.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/memory_file.h"

namespace ringtune {
namespace {

std::string text_of(const MemoryFile& stream) {
  std::string text = read_file(stream.path());
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

}  // namespace

bool is_on_path(const std::string& program) {
  std::istringstream folders(environment("PATH").value_or("/bin:/usr/bin"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((Path(folder) / program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

Captured capture(std::vector<std::string> command, std::string_view input) {
  // Unlike pipes, memory files never fill, so neither side waits for the other.
  const std::array<MemoryFile, 3> streams{MemoryFile(input), MemoryFile(), MemoryFile()};
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(streams); ++stream)
    posix_spawn_file_actions_adddup2(&actions, streams[stream].descriptor(), stream);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, words.front(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0)
    fail("cannot start {}: {}. Check the PATH.", command.front(), std::generic_category().message(failure));

  const activity::PhaseScope phase({"waiting for " + command.front()});
  const activity::ExpectedWait expected;  // a busy scheduler may take minutes
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
    fail("cannot wait for {}: {}", command.front(), system_error_text());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), text_of(streams[STDOUT_FILENO]),
          text_of(streams[STDERR_FILENO])};
}

}  // namespace ringtune
