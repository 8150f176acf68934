#include "core/support/activity.h"

#include <atomic>
#include <csignal>
#include <mutex>
#include <utility>

namespace ringtune::activity {
namespace {

std::mutex mutex;
Phase current_phase{"starting"};
std::string current_device;
std::function<void(const Error&)> last_words;

std::atomic<int64_t> current_step = 0;
std::atomic<uint64_t> progress = 0;
std::atomic<int64_t> waits = 0;
std::atomic<int> open_waits = 0;
std::atomic<int> open_patience = 0;
std::atomic<int> first_signal = 0;
std::atomic<bool> has_work = false;
thread_local bool is_ignored = false;

Phase enter(Phase phase) {
  note_progress();
  const std::scoped_lock lock(mutex);
  return std::exchange(current_phase, std::move(phase));
}

}  // namespace

Snapshot snapshot() {
  if (open_patience > 0) note_progress();
  const std::scoped_lock lock(mutex);
  return {current_phase, current_device, current_step, progress, waits, open_waits > 0, open_patience > 0};
}

PhaseScope::PhaseScope(Phase phase) : before_(enter(std::move(phase))) {}

PhaseScope::~PhaseScope() { enter(std::move(before_)); }

void set_device(std::string name) {
  const std::scoped_lock lock(mutex);
  current_device = std::move(name);
}

void set_step(int64_t step) { current_step = step; }

void note_progress() {
  if (!is_ignored) progress.fetch_add(1, std::memory_order_relaxed);
}

void ignore_this_thread() { is_ignored = true; }

void begin_wait() {
  note_progress();
  ++waits;
  ++open_waits;
}

void end_wait() {
  note_progress();
  --open_waits;
}

ExpectedWait::ExpectedWait() { ++open_patience; }

ExpectedWait::~ExpectedWait() { --open_patience; }

void request_stop(int signal) {
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
}

int stop_signal() { return first_signal; }

std::string_view signal_name(int signal) {
  if (signal == SIGINT) return "SIGINT";
  if (signal == SIGHUP) return "SIGHUP";
  return signal == SIGTERM ? "SIGTERM" : "SIGUSR1";
}

void set_has_work_to_save() { has_work = true; }

bool has_work_to_save() { return has_work; }

void set_last_words(std::function<void(const Error&)> record) {
  const std::scoped_lock lock(mutex);
  last_words = std::move(record);
}

void say_last_words(const Error& cause) {
  std::unique_lock lock(mutex);
  const auto record = std::exchange(last_words, nullptr);
  lock.unlock();
  if (record) record(cause);
}

}  // namespace ringtune::activity
