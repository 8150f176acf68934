#pragma once

#include "launcher/job/job.h"

namespace ringtune {

// Whether the job is asked to generate text, for its output or for ROUGE.
bool wants_generated_text(const Job& job);

// Gives the job its rows, its EOS and its style of prompts, and tells its task of the labels.
void read_data(Job& job);

// For prompts that come after the job has begun.
PromptEncoder prompt_encoder(const Job& job);

}  // namespace ringtune
