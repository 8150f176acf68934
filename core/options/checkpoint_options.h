#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ringtune {

enum class SaveStrategy { kSteps, kEpoch, kBest, kNever };

inline constexpr const char* kNewestCheckpoint = "auto";

struct CheckpointOptions {
  SaveStrategy save_strategy = SaveStrategy::kSteps;
  double save_steps = 500;  // below 1: a share of all steps
  std::optional<double> save_minutes;
  std::optional<int64_t> save_total_limit;  // 0: no limit
  std::string resume_from_checkpoint;       // a folder, or kNewestCheckpoint
};

}  // namespace ringtune
