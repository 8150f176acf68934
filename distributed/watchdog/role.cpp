#include "distributed/watchdog/role.h"

#include <cstdlib>
#include <future>
#include <thread>

#include "core/support/log.h"
#include "distributed/launch/supervisor_link.h"

namespace ringtune {

void announce(const Error& cause, Blame blame) {
  if (cause.is_stop()) {
    log::note(cause.what());
  } else if (cause.status() != kReaderHasGone) {
    log::error(cause.what());
  }
  tell_supervisor(blame == Blame::kOfARank ? News::kLostARank : News::kExplained,
                  std::to_string(static_cast<int>(cause.status())));
}

void record_end(const Error& cause) {
  // The record is written on a thread of its own, since the storage may be what hangs.
  std::packaged_task<void()> task([cause] { activity::say_last_words(cause); });
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  done.wait_for(std::chrono::seconds(2));
}

void exit_now(ExitStatus status) {
  log::flush();
  std::_Exit(static_cast<int>(status));
}

}  // namespace ringtune
