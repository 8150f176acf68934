#pragma once

#include "core/options/frozen_options.h"
#include "core/ranks/communicator.h"
#include "launcher/job/job_kind.h"

namespace ringtune {

// Collective. For eval, predict and merge, when the options are a training job's: returns them as if they had
// named what that job has trained, unless a flag names other weights. It says which weights are used.
FrozenOptions with_result_of_job(Communicator& world, const FrozenOptions& asked, JobKind kind);

}  // namespace ringtune
