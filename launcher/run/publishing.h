#pragma once

#include "core/options/output_options.h"

// Uploads the result in output_dir: its weights, tokenizer and card, without the data's text or any local
// path.
namespace ringtune {

// Returns the repository's address.
std::string publish_result(const OutputOptions& options);

// These two are for push_to_hub, where a failure is a warning that says how to upload later. The first
// creates the repository, so that a missing token shows before the training and not after it.
void prepare_to_publish(const OutputOptions& options);
void try_to_publish(const OutputOptions& options);

}  // namespace ringtune
