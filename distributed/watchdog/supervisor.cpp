#include "distributed/watchdog/supervisor.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>

#include "core/support/digest.h"
#include "core/support/environment.h"
#include "core/support/log.h"
#include "distributed/launch/mpirun.h"
#include "distributed/launch/supervisor_link.h"
#include "distributed/watchdog/event_loop.h"
#include "distributed/watchdog/messages.h"
#include "distributed/watchdog/roster.h"

namespace ringtune {
namespace {

constexpr int kSignalStatus = 128;  // shells and mpirun add the signal's number to it

// What one start of the ranks has shown.
struct Attempt {
  pid_t mpirun = 0;
  std::optional<int> status;            // mpirun's
  std::optional<int> explained_status;  // a rank has told the user why the job ends, and with this
  bool has_lost_a_rank = false;
};

class Supervisor {
 public:
  explicit Supervisor(const LocalJob& job)
      : job_(job),
        // This deadline is a little later than the ranks' own: it is for when there is no other rank to
        // notice.
        deadlines_{.silence = 1.1 * job.watchdog_timeout},
        roster_(std::vector(job.ranks, host_name()), deadlines_) {
    const std::string name = "ringtune-" + random_token();
    loop_.listen_locally(name, [this](const auto& link) { receive(link); });
    setenv(kSupervisorVariable, name.c_str(), /*overwrite=*/1);
    std::vector<int> signals = prepare_stop_signals();
    signals.insert(signals.end(), {SIGCHLD, SIGTSTP});
    loop_.on_signals(signals, [this](int signal) { take_signal(signal); });
    if (deadlines_.silence > 0)
      loop_.every(deadlines_.beat_interval(), [this](double seconds) { watch(seconds); });
  }

  int run() {
    start();
    loop_.run();
    log::flush();
    return result_;
  }

 private:
  void start() {
    for (int rank = 0; rank < job_.ranks; ++rank) roster_.excuse(rank);
    attempt_ = {.mpirun = start_mpirun(job_.ranks, job_.arguments)};
  }

  void watch(double seconds) {
    roster_.let_time_pass(seconds);
    const std::optional<std::string> verdict = roster_.silence();
    if (!verdict || attempt_.explained_status || killed_by_ != 0) return;
    log::error(*verdict);
    note_explained(static_cast<int>(ExitStatus::kFailed), /*has_lost_a_rank=*/true);
    kill_ranks();
  }

  void receive(const std::shared_ptr<Link>& link) {
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (getsockopt(link->descriptor(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid() ||
        peer.pid <= 0)
      return;
    share_output(link->descriptor());
    ranks_[peer.pid] = link;
    link->allow_long_lines();
    const auto rank = std::make_shared<int>(-1);
    link->read([this, rank](const std::string& line) { take_news(line, *rank); },
               [this, rank, process = peer.pid] {
                 if (*rank >= 0) roster_.excuse(*rank);
                 ranks_.erase(process);
                 conclude_if_over();
               });
    if (killed_by_ != 0 || attempt_.status) signal_ranks(SIGKILL);
    if (stop_signal_ != 0) link->send(std::to_string(stop_signal_));
  }

  void take_news(const std::string& line, int& rank) {
    char kind = 0;
    int number = 0;
    std::string rest;
    std::getline(std::istringstream(line) >> kind >> number, rest);
    const auto news = static_cast<News>(kind);
    if (news == News::kOwnsOutput) setenv(kRestartedVariable, "1", /*overwrite=*/1);
    if (news == News::kExplained || news == News::kLostARank)
      note_explained(number, news == News::kLostARank);
    if (news != News::kBeat || number < 0 || number >= job_.ranks) return;
    rank = number;
    const std::optional<Message> message = decode(rest);
    if (const auto* beat = message ? std::get_if<activity::Snapshot>(&*message) : nullptr)
      roster_.hear(rank, *beat);
  }

  void note_explained(int status, bool has_lost_a_rank) {
    attempt_.has_lost_a_rank |= has_lost_a_rank;
    if (attempt_.explained_status) return;
    attempt_.explained_status = status;
    // mpirun itself can hang while it clears up.
    loop_.after(10, [this, restarts = restarts_] {
      if (restarts == restarts_) signal_mpirun(SIGKILL);
    });
  }

  void take_signal(int signal) {
    if (signal == SIGCHLD) {
      reap();
    } else if (signal == SIGTSTP) {
      // The ranks are in a session of their own, which Ctrl-Z does not reach.
      signal_ranks(SIGSTOP);
      raise(SIGSTOP);
      signal_ranks(SIGCONT);
    } else if (!job_.saves_on_signal || interrupts_.is_repeated(signal)) {
      kill_job(signal);
    } else {
      stop_signal_ = signal;
      for (const auto& [process, link] : ranks_) link->send(std::to_string(signal));
      if (signal == SIGINT)
        log::note("Stopping after this step. Press Ctrl-C again to end at once, unsaved.");
    }
  }

  void signal_ranks(int signal) const {
    for (const auto& [process, link] : ranks_) kill(process, signal);
  }

  // All stop before any dies, so that none reports another's death.
  void kill_ranks() const {
    signal_ranks(SIGSTOP);
    signal_ranks(SIGKILL);
  }

  void signal_mpirun(int signal) const {
    if (!attempt_.status) kill(attempt_.mpirun, signal);
  }

  void kill_job(int signal) {
    if (killed_by_ != 0) return;
    killed_by_ = signal;
    if (job_.saves_on_signal) log::note(kInterruptedText);
    kill_ranks();
    // Given the chance, mpirun removes its files from /tmp and /dev/shm.
    if (ranks_.empty()) signal_mpirun(SIGHUP);
    loop_.after(3, [this] { signal_mpirun(SIGKILL); });
  }

  void reap() {
    int status = 0;
    if (attempt_.status || waitpid(attempt_.mpirun, &status, WNOHANG) != attempt_.mpirun) return;
    attempt_.status = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalStatus + WTERMSIG(status);
    kill_ranks();
    conclude_if_over();
  }

  void conclude_if_over() {
    if (!attempt_.status || !ranks_.empty()) return;
    const int status = *attempt_.status;
    const bool was_killed = status > kSignalStatus && killed_by_ == 0 && !attempt_.explained_status;
    if (was_killed) {
      log::error(fmt::format(
          "a rank or mpirun was ended by signal {} ({}). Look for the out-of-memory killer in dmesg.",
          status - kSignalStatus, strsignal(status - kSignalStatus)));
    }
    const bool is_wanted = stop_signal_ == 0 && killed_by_ == 0;
    const bool is_lost = attempt_.has_lost_a_rank || was_killed;
    if (is_lost && is_wanted && restarts_ < job_.max_restarts) {
      log::note(fmt::format("Restart {} of {}, from the last checkpoint.", ++restarts_, job_.max_restarts));
      start();
      return;
    }
    result_ = is_lost ? static_cast<int>(ExitStatus::kFailed) : attempt_.explained_status.value_or(status);
    if (killed_by_ != 0) result_ = kSignalStatus + killed_by_;
    loop_.stop();
  }

  LocalJob job_;
  Deadlines deadlines_;
  Roster roster_;
  EventLoop loop_;
  Attempt attempt_;
  std::map<pid_t, std::shared_ptr<Link>> ranks_;  // that are alive, so their ids are still theirs
  InterruptCount interrupts_;
  int stop_signal_ = 0;
  int killed_by_ = 0;
  int64_t restarts_ = 0;
  int result_ = 0;
};

}  // namespace

int supervise(const LocalJob& job) { return Supervisor(job).run(); }

}  // namespace ringtune
