#pragma once

#include "core/memory/memory_use.h"

// Pure functions from what a job needs to how a rank should run it.
namespace ringtune {

// What a plan may fill, given what is free and the user's limits.
MemoryLimits usable_memory(const MemoryNeeds& needs, const MemoryLimits& free,
                           std::optional<int64_t> memory_limit, std::optional<int64_t> host_memory_limit);

// Each rank gives an equal share of its host memory to the node's copy of `node_blocks` streamed blocks. This
// is the part of that share which its own plan does not count.
int64_t host_bytes_for_other_ranks(const MemoryNeeds& needs, const Plan& plan, int64_t node_blocks);

// The fastest plan within the limits, and of those that are as fast the smallest. Nothing when none fits.
std::optional<Plan> choose_plan(const MemoryNeeds& needs, const PlanChoices& choices,
                                const MemoryLimits& limits);

// Returns the plans from the longest rows to the shortest. They keep the weights and the optimiser where
// `plan` has them.
std::vector<ShortRowPlan> short_row_plans(const MemoryNeeds& needs, const PlanChoices& choices,
                                          const MemoryLimits& limits, const Plan& plan);

// The plan that takes least of the device, within `host_limit` if any is.
Plan leanest_plan(const MemoryNeeds& needs, const PlanChoices& choices, int64_t host_limit);

// What to try when `plan` has run out of memory. Nothing when there is no leaner one. The optimiser stays
// where it is, and the user's choices yield.
std::optional<Plan> leaner_plan(const MemoryNeeds& needs, const Plan& plan, int64_t host_limit);

}  // namespace ringtune
