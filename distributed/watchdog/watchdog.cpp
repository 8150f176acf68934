#include "distributed/watchdog/watchdog.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>

#include "core/support/environment.h"
#include "core/support/log.h"
#include "distributed/collectives/together.h"
#include "distributed/watchdog/coordinator.h"
#include "distributed/watchdog/follower.h"
#include "kernels/op_count.h"

namespace ringtune {
namespace {

constexpr double kPhaseCheckSeconds = 0.02;
constexpr double kWaitCheckSeconds = 0.5;

std::atomic<Watchdog*> connected = nullptr;

// Before the ranks meet, each watches itself. If they all hang there, rank 0 is to say so first.
Roster lone_roster(const Watchdog::Settings& settings) {
  Deadlines deadlines = settings.deadlines;
  if (settings.rank > 0) deadlines.stall += kGraceSeconds;
  return {{host_name()}, deadlines, /*is_lone=*/true};
}

// Every op that the device has run counts as progress too.
activity::Snapshot own_activity() {
  activity::Snapshot own = activity::snapshot();
  own.progress += op_count;
  return own;
}

// The first rank on another node, which outlives the loss of rank 0's.
int deputy_among(const std::vector<int>& nodes) {
  const auto other = std::ranges::find_if(nodes, [&](int node) { return node != nodes.front(); });
  return other == nodes.end() ? 1 : static_cast<int>(other - nodes.begin());
}

}  // namespace

Watchdog::Watchdog(const Settings& settings)
    : settings_(settings), role_(std::make_unique<Coordinator>(loop_, lone_roster(settings), 1)) {
  set_failure_guard(end_job_unless_shared);
  if (settings.deadlines.silence == 0) settings_.expects_peers = false;
  if (settings.saves_on_signal) {
    loop_.on_signals(prepare_stop_signals(), [this](int signal) {
      if (interrupts_.is_repeated(signal)) end_from_thread({ExitStatus::kInterrupted, kInterruptedText});
      take_signal(signal);
    });
  }
  if (const std::optional<int> socket = supervisor_socket()) {
    loop_.adopt(*socket)->read(
        [this](const std::string& signal) { take_signal(std::stoi(signal)); },
        [] {
          record_end({ExitStatus::kFailed, "the ringtune process that started the ranks was killed."});
          exit_now(ExitStatus::kFailed);
        });
  }
  if (settings.deadlines.silence > 0) {
    tick(0);
    loop_.every(settings.deadlines.beat_interval(), [this](double seconds) { tick(seconds); });
    // A rank often dies just after it has begun something, and the others can only tell what they last heard.
    loop_.every(kPhaseCheckSeconds, [this](double /*seconds*/) {
      if (activity::snapshot().phase.name != told_phase_) tick(0);
    });
  }
  loop_.every(kWaitCheckSeconds, [this](double seconds) { look_at_wait(seconds); });
  thread_ = std::thread([this] { loop_.run(); });
}

Watchdog::~Watchdog() {
  connected = nullptr;
  loop_.stop();
  thread_.join();
}

void Watchdog::on_thread(const std::function<void()>& work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(work);
  std::future<void> done = task->get_future();
  loop_.post([task] { (*task)(); });
  done.get();
}

void Watchdog::tick(double seconds) {
  const activity::Snapshot own = own_activity();
  told_phase_ = own.phase.name;
  role_->tick(seconds, own);
  tell_supervisor(News::kBeat, fmt::format("{} {}", settings_.rank, encode(own)));
}

void Watchdog::look_at_wait(double seconds) {
  const activity::Snapshot own = own_activity();
  const auto note = wait_notes_.after(seconds, own, log::silent_seconds(), role_->awaited());
  if (note && settings_.rank == 0) log::note(*note);

  if (!settings_.expects_peers) return;
  if (const auto verdict = neighbours_.frozen_after(seconds, settings_.deadlines.verdict_after())) {
    announce({ExitStatus::kFailed, *verdict}, Blame::kOfARank);
    exit_now(ExitStatus::kFailed);
  }
  if (!own.phase.name.starts_with("joining") || has_called_roll_) return;
  joining_seconds_ += seconds;
  has_called_roll_ = joining_seconds_ >= std::min(settings_.deadlines.silence, settings_.deadlines.stall) / 2;
  if (const auto line = has_called_roll_ ? neighbours_.roll_call(joining_seconds_) : std::nullopt)
    log::note(*line);
}

void Watchdog::take_signal(int signal) {
  if (has_stood_down_) return;
  // Schedulers send SIGUSR1 ahead of time, so it can wait for a step. The others mean now.
  if (signal == SIGUSR1 || activity::has_work_to_save()) {
    activity::request_stop(signal);
    role_->spread_stop(signal);
  } else {
    // The main thread is not asked to stop, or it would destroy the report while this one records the end.
    end_from_thread({ExitStatus::kStopped, stopped_early_text(signal)});
  }
}

void Watchdog::end_from_thread(const Error& cause) {
  if (is_connected_ || !settings_.expects_peers || cause.status() == ExitStatus::kInterrupted) {
    role_->end_job(cause);
    return;
  }
  // The coordinator will soon be there to say it once.
  held_cause_ = cause;
  loop_.after(kGraceSeconds, [this, cause] { role_->end_job(cause); });
}

void Watchdog::connect(Communicator& world) {
  const Deadlines& deadlines = settings_.deadlines;
  require_same(world, "watchdog_timeout", fmt::format("{:g}", deadlines.silence));
  if (world.size() > 1 && deadlines.silence > 0) {
    const std::vector<std::string> hosts = world.all_gather(host_name());
    const std::vector<int> nodes = world.all_gather(world.position().node);
    std::string invitation;
    as_first_rank(world, [&] {
      on_thread([&] {
        auto coordinator = std::make_unique<Coordinator>(loop_, Roster(hosts, deadlines), world.size());
        try {
          invitation =
              coordinator->invite(world.position().local_size == world.size(), settings_.port).as_text();
        } catch (const Error& error) {
          fail("the watchdog {} Choose another watchdog_port.", error.what());
        }
        role_ = std::move(coordinator);
      });
    });
    invitation = world.broadcast(invitation);
    together(world, [&] {
      if (world.rank() > 0) join_as_follower(world, hosts.front(), deputy_among(nodes), invitation);
    });
  }
  on_thread([&] {
    is_connected_ = world.size() > 1 && deadlines.silence > 0;
    settings_.expects_peers = false;
    if (is_connected_) connected = this;
    if (held_cause_) role_->end_job(*held_cause_);
  });
}

void Watchdog::join_as_follower(const Communicator& world, const std::string& coordinator_host, int deputy,
                                const std::string& invitation) {
  const Invitation route = Invitation::from_text(invitation);
  const auto joined = std::make_shared<std::promise<void>>();
  const std::future<void> has_joined = joined->get_future();
  on_thread([&] {
    auto follower =
        std::make_unique<Follower>(loop_, Roster({coordinator_host}, settings_.deadlines),
                                   Follower::Identity{world.rank(), who_am_i(world), world.rank() == deputy});
    follower->join(route, [joined] { joined->set_value(); });
    role_ = std::move(follower);
  });
  const std::chrono::duration<double> patience(std::min(20.0, settings_.deadlines.silence / 2));
  if (has_joined.wait_for(patience) == std::future_status::ready) return;
  fail(
      "cannot reach the watchdog on {}, at port {} of {}. If a firewall is in the way, set watchdog_port to "
      "one that it lets through, or watchdog_timeout to 0 to do without.",
      coordinator_host, route.port, fmt::join(route.addresses, ", "));
}

void Watchdog::end_job(const Error& cause) {
  Watchdog* self = connected;
  if (self == nullptr || self->thread_.get_id() == std::this_thread::get_id()) return;
  self->loop_.post([self, cause] { self->role_->end_job(cause); });
  while (true) pause();
}

std::shared_ptr<const Error> Watchdog::end_job_unless_shared(const Error& cause) {
  auto held = std::make_shared<const Error>(cause);
  if (Watchdog* self = connected) {
    const auto end_if_held = [self, weak = std::weak_ptr(held)] {
      if (const auto unshared = weak.lock()) self->role_->end_job(*unshared);
    };
    self->loop_.post([self, end_if_held] { self->loop_.after(kGraceSeconds, end_if_held); });
  }
  return held;
}

void Watchdog::stand_down() {
  on_thread([this] {
    has_stood_down_ = true;
    role_->stand_down();
  });
}

}  // namespace ringtune
