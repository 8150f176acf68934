#pragma once

#include "core/support/activity.h"

namespace ringtune {

// A rank's part in the watch: rank 0 is the coordinator, and the others are its followers. Only the loop's
// thread uses it.
class WatchdogRole {
 public:
  virtual ~WatchdogRole() = default;

  virtual void tick(double seconds, const activity::Snapshot& own) = 0;
  // Ends the job, soon. Of several causes, the user is told one.
  virtual void end_job(const Error& cause) = 0;
  virtual void spread_stop(int signal) = 0;
  // The rank that others would be waiting for, and what it does. Empty when that is not known.
  virtual std::string awaited() const { return ""; }
  // All work is done, so a rank that goes has not died.
  void stand_down() { is_standing_down_ = true; }

 protected:
  bool is_standing_down() const { return is_standing_down_; }

 private:
  bool is_standing_down_ = false;
};

// How long a rank waits for another to end the job, before it does so itself.
inline constexpr double kGraceSeconds = 5;

// As if by SIGPIPE, which is how a command ends, without a word, when `head` has had enough.
inline constexpr auto kReaderHasGone = static_cast<ExitStatus>(141);

enum class Blame { kOfTheWork, kOfARank };

// Tells the user, and the supervisor if there is one, why the job ends.
void announce(const Error& cause, Blame blame);
// Records the cause in output_dir, if that can be done at once.
void record_end(const Error& cause);
// Exits without running destructors, since the main thread may be anywhere.
[[noreturn]] void exit_now(ExitStatus status);

}  // namespace ringtune
