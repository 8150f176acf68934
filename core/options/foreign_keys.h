#pragma once

#include <span>
#include <string_view>

#include "core/support/words.h"

// The keys of Trainer, TRL, bitsandbytes and their example scripts that are no options of ours, and the
// answer to each. Lists of names and of values are separated by spaces.
namespace ringtune {

inline constexpr std::string_view kOtherTrackers =
    "Metrics go to metrics.jsonl in output_dir, and to no tracker but TensorBoard and MLflow.";
inline constexpr std::string_view kPlannerShards =
    "The planner streams the base and shards the optimiser where memory is short.";

// Keys that make no difference to the result here.
struct IgnoredKeys {
  std::string_view names;
  std::string_view why;
  bool explained = false;   // the note says why too, since people may count on the key
  std::string_view values;  // only these are ignored; * ends a prefix. Empty: all
};

// Keys that would change the result, and that ringtune does not implement.
struct RefusedKeys {
  std::string_view names;
  std::string_view harmless;  // accepted values, besides null and empty ones
  std::string_view advice;
};

std::span<const IgnoredKeys> ignored_keys();
std::span<const RefusedKeys> refused_keys();
// Mappings whose entries are read as if they stood at the top level.
Words section_keys();

}  // namespace ringtune
