#include "distributed/watchdog/roster.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace ringtune {

double Deadlines::beat_interval() const { return std::clamp(std::min(silence, stall) / 20, 0.02, 0.5); }

Roster::Roster(const std::vector<std::string>& hosts, Deadlines deadlines, bool is_lone)
    : deadlines_(deadlines), is_lone_(is_lone) {
  for (const std::string& host : hosts) members_.push_back({host});
}

void Roster::hear(int rank, const activity::Snapshot& beat) {
  Member& member = members_[rank];
  member.silent = 0;
  member.is_excused = false;
  if (beat.progress != member.last.progress) member.idle = 0;
  member.last = beat;
}

void Roster::let_time_pass(double seconds) {
  for (Member& member : members_) {
    member.silent += seconds;
    member.idle += seconds;
  }
}

std::string Roster::name_of(int rank) const {
  const Member& member = members_[rank];
  return fmt::format("{} on {} ({})", is_lone_ ? "this process" : fmt::format("rank {}", rank), member.host,
                     member.last.device.empty() ? "no device yet" : member.last.device);
}

std::string Roster::doing_of(int rank) const {
  const activity::Snapshot& last = members_[rank].last;
  return last.step > 0 ? fmt::format("{} at step {}", last.phase.name, last.step) : last.phase.name;
}

std::string Roster::first_at_work() const {
  const std::vector<int> ranks = ranks_that([](const Member& member) { return !member.last.is_waiting; });
  return ranks.empty() ? "" : fmt::format("{}, which is {}", name_of(ranks.front()), doing_of(ranks.front()));
}

// A sentence that names all of `ranks` but the first, host by host.
std::string Roster::others_among(const std::vector<int>& ranks) const {
  std::map<std::string, std::vector<int>> by_host;
  for (size_t i = 1; i < ranks.size(); ++i) by_host[members_[ranks[i]].host].push_back(ranks[i]);
  std::vector<std::string> groups;
  groups.reserve(by_host.size());
  for (const auto& [host, own] : by_host)
    groups.push_back(fmt::format("rank{} {} on {}", own.size() > 1 ? "s" : "", fmt::join(own, ", "), host));
  return groups.empty() ? "" : fmt::format(" The same goes for {}.", fmt::join(groups, "; "));
}

std::vector<int> Roster::ranks_that(const std::function<bool(const Member&)>& holds) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    if (!members_[rank].is_excused && holds(members_[rank])) ranks.push_back(rank);
  }
  return ranks;
}

std::string Roster::death_of(int rank) const {
  return fmt::format(
      "{} has died. It was last {}. It was killed or it crashed: look for the out-of-memory killer in that "
      "node's dmesg, and in the scheduler's log.",
      name_of(rank), doing_of(rank));
}

std::optional<std::string> Roster::silence() const {
  const double limit = deadlines_.verdict_after();
  if (ranks_that([&](const Member& member) { return member.silent >= limit; }).empty()) return std::nullopt;
  // A node's ranks fall silent together, but not in the same instant.
  const std::vector<int> lost = ranks_that([&](const Member& member) { return member.silent >= limit / 2; });
  const int first = lost.front();
  const std::string& own_host = members_.front().host;
  const bool is_alone = lost == ranks_that([&](const Member& member) { return member.host != own_host; });
  return fmt::format(
      "{} has not been heard from for {:.0f} s. It was last {}.{} The process is frozen, or its node or "
      "network link is down.{} watchdog_timeout sets this deadline.",
      name_of(first), members_[first].silent, doing_of(first), others_among(lost),
      is_alone ? fmt::format(" No other node answers, so it may be {} that is cut off.", own_host) : "");
}

double Roster::patience_with(const Member& member) const {
  return member.last.phase.is_brief ? std::min(deadlines_.silence, deadlines_.stall) : deadlines_.stall;
}

std::optional<std::string> Roster::stall() const {
  // A rank that has fallen silent is for the other deadline to judge.
  const auto is_stuck = [&](const Member& member) {
    return member.idle - member.silent >= patience_with(member);
  };
  std::vector<int> stuck =
      ranks_that([&](const Member& member) { return is_stuck(member) && !member.last.is_waiting; });
  const bool all_wait = stuck.empty();
  if (all_wait) {
    // Waiting is no fault while any rank works. Of those that all wait, the cause is with the ones furthest
    // behind.
    if (!ranks_that([](const Member& member) { return !member.last.is_waiting; }).empty())
      return std::nullopt;
    int64_t fewest = INT64_MAX;
    double least_idle = 1e300;
    for (const int rank : ranks_that([](const Member& /*member*/) { return true; })) {
      fewest = std::min(fewest, members_[rank].last.waits);
      least_idle = std::min(least_idle, members_[rank].idle - members_[rank].silent);
    }
    stuck = ranks_that([&](const Member& member) {
      return member.last.waits == fewest && least_idle >= patience_with(member);
    });
    if (stuck.empty()) return std::nullopt;
  }

  const Member& first = members_[stuck.front()];
  std::string advice = first.last.phase.advice;
  if (advice.empty()) {
    advice = all_wait ? "Every rank is alive and waits for the others, so a link between them has failed, or "
                        "a GPU has: run `ringtune doctor` on the same nodes."
                      : "Check its device and the storage that it uses.";
  }
  return fmt::format("{} has made no progress for {:.0f} s while {}.{} {} {} sets this deadline.",
                     name_of(stuck.front()), first.idle, doing_of(stuck.front()), others_among(stuck), advice,
                     patience_with(first) < deadlines_.stall ? "watchdog_timeout" : "stall_timeout");
}

}  // namespace ringtune
