#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

// What the ranks and the supervisor that --nproc leaves above them have in common.
namespace ringtune {

inline constexpr const char* kSupervisorVariable = "RINGTUNE_SUPERVISOR";  // the name of its socket
// Set when output_dir is this job's from an earlier start, whose newest checkpoint is then resumed.
inline constexpr const char* kRestartedVariable = "RINGTUNE_RESTARTED";

// The first letter of a line that a rank sends. The supervisor sends only the numbers of signals that it got.
enum class News : char {
  kOwnsOutput = 'o',  // output_dir is this job's, so a restart may resume from it
  kExplained = 'e',   // the user was told why the job ends; a status follows
  kLostARank = 'l',   // a rank was lost; the exit status follows
  kBeat = 'b',        // the rank and its heartbeat follow
};

// Sends the supervisor's standard output and error to a rank, which then writes to them directly. Through
// mpirun, a write that failed would go unnoticed.
void share_output(int socket);

// A descriptor of the supervisor's socket, for the caller to close. Nothing without a supervisor.
std::optional<int> supervisor_socket();
// Sends a line to the supervisor, and never blocks.
void tell_supervisor(News news, const std::string& details = "");

// Returns the signals that mean "save and stop". From now on a closed pipe does not end the process: Ctrl-C
// ends tee too.
std::vector<int> prepare_stop_signals();

class InterruptCount {
 public:
  // Whether this is a second Ctrl-C. Some wrappers send one signal twice, to the process and to its group.
  bool is_repeated(int signal);

 private:
  std::optional<std::chrono::steady_clock::time_point> first_;
};

inline constexpr const char* kInterruptedText =
    "Interrupted again, so ending without saving. Earlier checkpoints are whole.";
std::string stopped_early_text(int signal);

}  // namespace ringtune
