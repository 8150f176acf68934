#pragma once

#include "distributed/watchdog/event_loop.h"
#include "distributed/watchdog/invitation.h"
#include "distributed/watchdog/messages.h"
#include "distributed/watchdog/role.h"
#include "distributed/watchdog/roster.h"

namespace ringtune {

// The role of a rank other than 0. It sends heartbeats to the coordinator, and watches the coordinator's.
class Follower final : public WatchdogRole {
 public:
  struct Identity {
    int rank;
    std::string name;  // for messages
    bool is_deputy;    // the one that reports the loss of the coordinator
  };
  // `coordinator` lists rank 0 alone.
  Follower(EventLoop& loop, Roster coordinator, Identity identity);

  void join(const Invitation& invitation, const std::function<void()>& on_joined);

  void tick(double seconds, const activity::Snapshot& own) override;
  void end_job(const Error& cause) override;
  void spread_stop(int signal) override { send(StopRequest{signal}); }

 private:
  void take(const std::string& line);
  void lose_coordinator(const std::string& verdict);
  void send(const Message& message) const;
  void finish_after(double seconds, const Error& cause, Blame blame);

  EventLoop& loop_;
  Roster coordinator_;
  Identity identity_;
  std::shared_ptr<Link> link_;
  bool has_lost_coordinator_ = false;
};

}  // namespace ringtune
