#include "distributed/watchdog/coordinator.h"

#include <algorithm>

#include "core/support/digest.h"
#include "distributed/watchdog/mpirun_deadline.h"

namespace ringtune {

Coordinator::Coordinator(EventLoop& loop, Roster roster, int ranks)
    : loop_(loop), roster_(std::move(roster)), followers_(ranks) {}

Invitation Coordinator::invite(bool has_one_node, int port) {
  has_one_node_ = has_one_node;
  invitation_.token = random_token();
  invitation_.addresses = has_one_node ? std::vector<std::string>{"127.0.0.1"} : own_addresses();
  invitation_.port = loop_.listen(has_one_node, port, [this](const auto& link) { receive(link); });
  return invitation_;
}

void Coordinator::receive(const std::shared_ptr<Link>& link) {
  // Whatever else connects holds a bounded number of descriptors, and cannot keep a rank out for long.
  std::erase_if(strangers_, [](const auto& stranger) { return stranger.expired(); });
  if (strangers_.size() >= 32 + followers_.size() * invitation_.addresses.size()) {
    strangers_.front().lock()->close();
    strangers_.pop_front();
  }
  strangers_.push_back(link);

  const auto rank = std::make_shared<std::optional<int>>();
  link->read(
      [this, rank, weak = std::weak_ptr(link)](const std::string& line) {
        if (*rank) {
          take(**rank, line);
        } else {
          *rank = admit(weak.lock(), line);
        }
      },
      [this, rank] {
        if (*rank) lose(**rank);
      });
}

std::optional<int> Coordinator::admit(const std::shared_ptr<Link>& link, const std::string& greeting) {
  std::erase_if(strangers_, [&](const auto& stranger) { return stranger.lock() == link; });
  const int rank = invitation_.rank_that_greets(greeting).value_or(0);
  // A rank tries all addresses at once, and the first to get through counts.
  if (rank < 1 || rank >= std::ssize(followers_) || followers_[rank]) {
    link->close();
    return std::nullopt;
  }
  followers_[rank] = link;
  link->allow_long_lines();
  link->send(invitation_.welcome_for(rank));
  return rank;
}

void Coordinator::take(int rank, const std::string& line) {
  const std::optional<Message> message = decode(line);
  if (!message) return;
  if (const auto* beat = std::get_if<activity::Snapshot>(&*message)) roster_.hear(rank, *beat);
  if (const auto* request = std::get_if<StopRequest>(&*message)) spread_stop(request->signal);
  if (const auto* report = std::get_if<FailureReport>(&*message))
    take_failure(rank, {report->status, report->text});
  if (const auto* order = std::get_if<EndOrder>(&*message)) {
    // This rank was frozen for a while, and the others have given up on it.
    record_end({order->status, "the other ranks lost contact with rank 0, and ended the job."});
    exit_now(order->status);
  }
}

void Coordinator::take_failure(int rank, const Error& cause) {
  if (cause.is_stop()) finish(cause, Blame::kOfTheWork);
  // MPI's errors often only echo a death, which is then the thing to report.
  constexpr double kEchoSeconds = 0.2;
  loop_.after(kEchoSeconds, [this, rank, cause] {
    finish({cause.status(), fmt::format("{}: {}", roster_.name_of(rank), cause.what())}, Blame::kOfTheWork);
  });
}

void Coordinator::lose(int rank) {
  if (!is_standing_down()) finish({ExitStatus::kFailed, roster_.death_of(rank)}, Blame::kOfARank);
  roster_.excuse(rank);
}

void Coordinator::tick(double seconds, const activity::Snapshot& own) {
  roster_.let_time_pass(seconds);
  roster_.hear(0, own);
  std::optional<std::string> verdict = roster_.silence();
  if (!verdict) verdict = roster_.stall();
  if (verdict) finish({ExitStatus::kFailed, *verdict}, Blame::kOfARank);
  tell_all(own);
}

void Coordinator::spread_stop(int signal) {
  activity::request_stop(signal);
  tell_all(StopRequest{signal});
}

void Coordinator::tell_all(const Message& message) const {
  const std::string line = encode(message);
  for (const auto& follower : followers_) {
    if (follower) follower->send(line);
  }
}

// The others are told last, since the first rank to exit has the launcher end this one.
void Coordinator::finish(const Error& cause, Blame blame) const {
  announce(cause, blame);
  record_end(cause);
  if (!has_one_node_ && cause.status() == ExitStatus::kFailed) give_mpirun_a_deadline();
  tell_all(EndOrder{cause.status()});
  exit_now(cause.status());
}

}  // namespace ringtune
