#include "distributed/watchdog/wait_notes.h"

#include "core/support/units.h"

namespace ringtune {

std::optional<std::string> WaitNotes::after(double seconds, const activity::Snapshot& now,
                                            double silent_seconds, const std::string& awaited) {
  constexpr double kLongWorkSeconds = 15;
  if (now.phase.name != last_.phase.name || now.step != last_.step) *this = {};
  seconds_ += seconds;
  idle_seconds_ = now.progress == last_.progress ? idle_seconds_ + seconds : 0;
  last_ = now;

  // Steps have their own lines, however long they take. An ExpectedWait is for a reader, or has said what it
  // is for.
  const bool is_waiting = idle_seconds_ >= kFirstNoteSeconds || now.phase.name.starts_with("waiting");
  const bool works_long = seconds_ >= kLongWorkSeconds && now.phase.name != "training" && !now.is_patient;
  if (seconds_ < next_note_ || silent_seconds < kFirstNoteSeconds || !(is_waiting || works_long))
    return std::nullopt;
  next_note_ = 2 * seconds_;
  return fmt::format("Still {}{} after {}{}.", now.phase.name,
                     now.step > 0 ? fmt::format(" at step {}", now.step) : "", format_duration(seconds_),
                     now.is_waiting && !awaited.empty() ? ", waiting for " + awaited : "");
}

}  // namespace ringtune
