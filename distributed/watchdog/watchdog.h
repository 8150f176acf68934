#pragma once

#include <thread>

#include "core/ranks/communicator.h"
#include "distributed/launch/supervisor_link.h"
#include "distributed/watchdog/event_loop.h"
#include "distributed/watchdog/neighbours.h"
#include "distributed/watchdog/role.h"
#include "distributed/watchdog/roster.h"
#include "distributed/watchdog/wait_notes.h"

namespace ringtune {

// A thread, outside MPI and NCCL, that takes this process's signals and ends the job when a rank is lost or
// stuck. Until it is connected, it watches this process alone.
class Watchdog {
 public:
  struct Settings {
    Deadlines deadlines;
    int port = 0;
    bool saves_on_signal = false;
    bool expects_peers = false;
    int rank = 0;  // according to the launcher
  };

  explicit Watchdog(const Settings& settings);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // Collective. Links the watchdogs of all ranks.
  void connect(Communicator& world);
  // Call this before the last barrier. A rank that goes after it has not died.
  void stand_down();

  // Ends the job for a failure that the other ranks do not know of. It does nothing, and returns, on the
  // watchdog's own thread or in a process without a connected watchdog.
  static void end_job(const Error& cause);

 private:
  // For a failure that the other ranks should soon learn of: ends the job unless the result is dropped within
  // seconds.
  static std::shared_ptr<const Error> end_job_unless_shared(const Error& cause);

  void on_thread(const std::function<void()>& work);
  void tick(double seconds);
  void look_at_wait(double seconds);
  void take_signal(int signal);
  void end_from_thread(const Error& cause);
  void join_as_follower(const Communicator& world, const std::string& coordinator_host, int deputy,
                        const std::string& invitation);

  Settings settings_;
  EventLoop loop_;
  std::unique_ptr<WatchdogRole> role_;
  bool is_connected_ = false;
  bool has_stood_down_ = false;
  std::optional<Error> held_cause_;  // until the ranks are connected
  std::string told_phase_;
  InterruptCount interrupts_;
  WaitNotes wait_notes_;
  Neighbours neighbours_;
  double joining_seconds_ = 0;
  bool has_called_roll_ = false;
  std::thread thread_;
};

}  // namespace ringtune
