#pragma once

#include "launcher/job/job.h"

namespace ringtune {

// Call it when the job has its rows. Gives it generation settings if it is to generate text.
void prepare_generation(Job& job);

// The held-out prompts whose answers the report shows.
std::vector<std::span<const TokenId>> sample_prompts(const Job& job);

GeneratingModel generating_model(const Job& job);

}  // namespace ringtune
