#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/support/activity.h"

namespace ringtune {

struct Deadlines {
  double silence = 60;  // seconds; 0 turns the watchdog off
  double stall = 600;

  double beat_interval() const;
  // The silence after which a rank counts as lost. The rest of the deadline is for the last heartbeat's lead,
  // and for the launcher to end the ranks.
  double verdict_after() const { return 0.85 * silence; }
};

// What was last heard from some ranks, and what follows from it. It has no clock and no socket.
class Roster {
 public:
  // `hosts` has each rank's host, from rank 0 on. A lone process is named by its host alone.
  Roster(const std::vector<std::string>& hosts, Deadlines deadlines, bool is_lone = false);

  void hear(int rank, const activity::Snapshot& beat);
  void let_time_pass(double seconds);
  // Stops expecting heartbeats from the rank, until the next one comes.
  void excuse(int rank) { members_[rank].is_excused = true; }

  // Each of these is a whole message, for the user.
  std::string death_of(int rank) const;
  std::optional<std::string> silence() const;
  std::optional<std::string> stall() const;
  // "rank 3 on node07 (GPU 1)"
  std::string name_of(int rank) const;
  // "rank 3 on node07 (GPU 1), which is evaluating". Empty when all wait.
  std::string first_at_work() const;

 private:
  struct Member {
    std::string host;
    activity::Snapshot last{.phase = {"starting"}};
    double silent = 0;  // seconds
    double idle = 0;    // seconds without progress
    bool is_excused = false;
  };

  double patience_with(const Member& member) const;
  std::string doing_of(int rank) const;
  std::string others_among(const std::vector<int>& ranks) const;
  std::vector<int> ranks_that(const std::function<bool(const Member&)>& holds) const;

  std::vector<Member> members_;
  Deadlines deadlines_;
  bool is_lone_;
};

}  // namespace ringtune
