#pragma once

#include "launcher/job/job.h"

// Tokens that a job adds to its model's vocabulary.
namespace ringtune {

// The special tokens that a chat template from another model's folder writes, and that `tokenizer` lacks.
std::vector<std::string> tokens_for_borrowed_template(const DataOptions& options,
                                                      const TokenizerFiles& tokenizer,
                                                      const TextModel& model);

// Adds the tokens of the option additional_special_tokens to the tokenizer, and declares the model with as
// many rows as they and the adapter need.
void declare_model_with_tokens(Job& job);

// Marks the rows that the base model's files lack or never trained. Call it once the model has its head.
void mark_new_rows(const Job& job, Layers& layers);

// Has the adapter train the rows of these tokens, in the embedding and in the head.
void train_tokens(AdapterConfig& adapter, const Layers& layers, std::span<const int64_t> ids);

}  // namespace ringtune
