#include "distributed/watchdog/follower.h"

#include <utility>

namespace ringtune {

Follower::Follower(EventLoop& loop, Roster coordinator, Identity identity)
    : loop_(loop), coordinator_(std::move(coordinator)), identity_(std::move(identity)) {}

void Follower::join(const Invitation& invitation, const std::function<void()>& on_joined) {
  const auto greet = [this, invitation, on_joined](const std::shared_ptr<Link>& attempt) {
    attempt->send(invitation.greeting_of(identity_.rank));
    attempt->read(
        [this, invitation, on_joined, weak = std::weak_ptr(attempt)](const std::string& line) {
          const std::shared_ptr<Link> link = weak.lock();
          if (link == link_) {
            take(line);
          } else if (link_ || line != invitation.welcome_for(identity_.rank)) {
            link->close();
          } else {
            link_ = link;
            link->allow_long_lines();
            on_joined();
          }
        },
        [this, link = attempt.get()] {
          if (link != link_.get()) return;
          if (!is_standing_down()) lose_coordinator(coordinator_.death_of(0));
          coordinator_.excuse(0);
        });
  };
  for (const std::string& address : invitation.addresses) loop_.connect(address, invitation.port, greet);
}

void Follower::take(const std::string& line) {
  const std::optional<Message> message = decode(line);
  if (!message) return;
  if (const auto* beat = std::get_if<activity::Snapshot>(&*message)) coordinator_.hear(0, *beat);
  if (const auto* request = std::get_if<StopRequest>(&*message)) activity::request_stop(request->signal);
  if (const auto* order = std::get_if<EndOrder>(&*message)) exit_now(order->status);
}

void Follower::tick(double seconds, const activity::Snapshot& own) {
  coordinator_.let_time_pass(seconds);
  if (const auto verdict = coordinator_.silence()) lose_coordinator(*verdict);
  send(own);
}

void Follower::end_job(const Error& cause) {
  send(FailureReport{cause.status(), cause.what()});
  finish_after(kGraceSeconds, {cause.status(), fmt::format("{}: {}", identity_.name, cause.what())},
               Blame::kOfTheWork);
}

void Follower::lose_coordinator(const std::string& verdict) {
  if (std::exchange(has_lost_coordinator_, true)) return;
  // A frozen coordinator is woken before it is killed, and must not then report us.
  send(EndOrder{ExitStatus::kFailed});
  // The launcher ends the others once the deputy has gone, unless that is lost too.
  finish_after(identity_.is_deputy ? 0 : kGraceSeconds, {ExitStatus::kFailed, verdict}, Blame::kOfARank);
}

void Follower::send(const Message& message) const {
  if (link_) link_->send(encode(message));
}

void Follower::finish_after(double seconds, const Error& cause, Blame blame) {
  loop_.after(seconds, [cause, blame] {
    announce(cause, blame);
    exit_now(cause.status());
  });
}

}  // namespace ringtune
