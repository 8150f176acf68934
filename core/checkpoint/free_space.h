#pragma once

#include <cstdint>

#include "core/options/frozen_options.h"

// Whether output_dir has room for what a run will write.
namespace ringtune {

// Rejects an output_dir whose file system has no room for a result with so many bytes of weights.
void check_room(const FrozenOptions& options, int64_t bytes);
// Rejects an output_dir without room for the result and one checkpoint. Warns if the checkpoints that the run
// would keep do not all fit.
void check_room_to_train(const FrozenOptions& options, int64_t weight_bytes, int64_t optimizer_bytes,
                         int64_t checkpoints);

}  // namespace ringtune
