#include "launcher/run/rank_sync.h"

#include "core/support/activity.h"
#include "core/support/log.h"

namespace ringtune {

Agreement RankSync::agree(ComputeTime own, bool is_time_to_save) {
  struct Message {
    ComputeTime time;
    int stop_signal;
    bool is_time_to_save;
  };
  const std::vector<Message> messages =
      world_.all_gather(Message{own, activity::stop_signal(), is_time_to_save});

  Agreement agreement{.is_time_to_save = messages.front().is_time_to_save};
  std::vector<ComputeTime> times;
  for (const Message& message : messages) {
    if (agreement.stop_signal == 0) agreement.stop_signal = message.stop_signal;
    times.push_back(message.time);
    agreement.share_seconds.push_back(message.time.seconds);
  }
  if (world_.rank() > 0) return agreement;
  for (const auto& [rank, slowness] : stragglers_.add_step(times)) {
    log::warn(
        fmt::format("rank {} on {} ({}) keeps taking {:.1f} times as long as the others, which wait for it. "
                    "Check whether it is throttled, or shares its device or cores.",
                    rank, ranks_[rank].host, ranks_[rank].device, slowness));
  }
  return agreement;
}

}  // namespace ringtune
