#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/support/error.h"

// What this process is doing, as the watchdog's thread sees it. Any thread may call these.
namespace ringtune::activity {

struct Phase {
  std::string name;    // completes "it was ..."
  std::string advice;  // for when it hangs
  bool is_brief = false;
};

struct Snapshot {
  Phase phase;
  std::string device;
  int64_t step = 0;
  uint64_t progress = 0;
  int64_t waits = 0;  // for the other ranks, so far
  bool is_waiting = false;
  bool is_patient = false;  // inside an ExpectedWait; not sent to other ranks
};

Snapshot snapshot();

// The phase lasts as long as this does, and then the one before it goes on.
class PhaseScope {
 public:
  explicit PhaseScope(Phase phase);
  ~PhaseScope();
  PhaseScope(const PhaseScope&) = delete;
  PhaseScope& operator=(const PhaseScope&) = delete;

 private:
  Phase before_;
};

void set_device(std::string name);
void set_step(int64_t step);
// Work that may take long calls this as it goes.
void note_progress();
// Keeps this thread's background work from counting as progress.
void ignore_this_thread();

// Call these around a wait for the other ranks. Waits may nest.
void begin_wait();
void end_wait();

// While one exists the process counts as making progress. For waits on a person, or on another job.
class ExpectedWait {
 public:
  ExpectedWait();
  ~ExpectedWait();
  ExpectedWait(const ExpectedWait&) = delete;
  ExpectedWait& operator=(const ExpectedWait&) = delete;
};

// A signal has asked the job to save and stop.
void request_stop(int signal);
// The first such signal, or 0.
int stop_signal();
// Gives a name such as "SIGTERM".
std::string_view signal_name(int signal);

// From now on there is work to save, so a signal must wait for the end of the step.
void set_has_work_to_save();
bool has_work_to_save();

// The watchdog ends the process without unwinding its stack, so it first calls `record` with the cause.
void set_last_words(std::function<void(const Error&)> record);
void say_last_words(const Error& cause);

}  // namespace ringtune::activity
