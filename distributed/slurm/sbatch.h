#pragma once

#include <string>
#include <vector>

#include "core/support/files.h"

namespace ringtune {

// Rejects a machine that cannot submit.
void require_sbatch();

// Queues the script, and returns the job's id. `flags` repeat its #SBATCH lines, which variables such as
// SBATCH_ACCOUNT would otherwise override.
std::string run_sbatch(const Path& script, const std::vector<std::string>& flags);

}  // namespace ringtune
