#include "core/checkpoint/free_space.h"

#include <algorithm>
#include <optional>

#include "core/checkpoint/output_folder.h"
#include "core/options/checkpoint_options.h"
#include "core/options/evaluation_options.h"
#include "core/options/output_options.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr int64_t kForOtherFiles = 16 * kMiB;

// Nothing when it is unknown: some network file systems report no size at all.
std::optional<int64_t> free_bytes_in(const Path& folder) {
  std::error_code unknown;
  const std::filesystem::space_info space = std::filesystem::space(nearest_existing(folder), unknown);
  if (unknown || space.capacity == 0) return std::nullopt;
  return static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
}

}  // namespace

void check_room(const FrozenOptions& options, int64_t bytes) {
  const int64_t free = free_bytes_in(options.output().output_dir).value_or(INT64_MAX);
  if (free >= bytes + kForOtherFiles) return;
  reject("output_dir: the result needs {}, and {} has {} free. Make room, or choose another place.",
         format_bytes(bytes + kForOtherFiles), options.output().output_dir, format_bytes(free));
}

void check_room_to_train(const FrozenOptions& options, int64_t weight_bytes, int64_t optimizer_bytes,
                         int64_t checkpoints) {
  // A better result is written beside the last one, and a checkpoint holds the best beside its own.
  const int64_t result = weight_bytes * (options.evaluation().load_best_model_at_end ? 2 : 1);
  check_room(options, result);
  const std::optional<int64_t> free = free_bytes_in(options.output().output_dir);
  if (!free || checkpoints == 0) return;
  const int64_t each = result + optimizer_bytes;
  const int64_t fitting = (*free - result - kForOtherFiles) / each;
  if (fitting == 0) {
    reject(
        "output_dir: the result needs {} and a checkpoint {}, and {} has {} free. Make room, choose another "
        "place, or set save_strategy to no.",
        format_bytes(result + kForOtherFiles), format_bytes(each), options.output().output_dir,
        format_bytes(*free));
  }
  // The oldest checkpoint is removed only when the next is whole, so one more must fit.
  const int64_t limit = options.checkpoint().save_total_limit.value_or(0);
  const int64_t at_once = limit > 0 ? std::min(checkpoints, limit + 1) : checkpoints;
  if (fitting >= at_once) return;
  log::warn(
      fmt::format("{} has room for {} of {} each, and the run would hold {} at once. Make room, or lower "
                  "save_total_limit.",
                  options.output().output_dir, count_of(fitting, "checkpoint"), format_bytes(each), at_once));
}

}  // namespace ringtune
