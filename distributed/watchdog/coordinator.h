#pragma once

#include <deque>

#include "distributed/watchdog/event_loop.h"
#include "distributed/watchdog/invitation.h"
#include "distributed/watchdog/messages.h"
#include "distributed/watchdog/role.h"
#include "distributed/watchdog/roster.h"

namespace ringtune {

// Rank 0's role. It hears every rank's heartbeats, and gives the verdict on all but itself being lost.
class Coordinator final : public WatchdogRole {
 public:
  Coordinator(EventLoop& loop, Roster roster, int ranks);

  Invitation invite(bool has_one_node, int port);

  void tick(double seconds, const activity::Snapshot& own) override;
  void end_job(const Error& cause) override { take_failure(0, cause); }
  void spread_stop(int signal) override;
  std::string awaited() const override { return roster_.first_at_work(); }

 private:
  void receive(const std::shared_ptr<Link>& link);
  std::optional<int> admit(const std::shared_ptr<Link>& link, const std::string& greeting);
  void take(int rank, const std::string& line);
  void take_failure(int rank, const Error& cause);
  void lose(int rank);
  void tell_all(const Message& message) const;
  [[noreturn]] void finish(const Error& cause, Blame blame) const;

  EventLoop& loop_;
  Roster roster_;
  Invitation invitation_;
  bool has_one_node_ = true;
  std::vector<std::shared_ptr<Link>> followers_;  // by rank
  std::deque<std::weak_ptr<Link>> strangers_;     // yet to greet, the oldest first
};

}  // namespace ringtune
