#pragma once

#include "launcher/job/job_weights.h"
#include "launcher/job/worker.h"

namespace ringtune {

// Collective. For the evaluation of a whole model: loads the model that it is compared with, takes that one's
// scores of the rows, and lets go of it.
void score_with_reference_model(Communicator& world, Worker& worker, const Job& job, ReferenceScores& scores);

}  // namespace ringtune
