#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/batching/batch_sampler.h"
#include "core/generate/settings.h"
#include "core/tasks/task.h"
#include "launcher/job/resolve.h"
#include "launcher/job/tokenizer_files.h"

namespace ringtune {

// What the options name, read and checked against each other. It holds no weights. Its `adapter` is also
// there for one that is about to be trained, and absent for full fine-tuning and for a model by itself.
struct Job : ResolvedJob {
  JobKind kind;
  bool resumes;  // a run that is under way stays as it began
  std::unique_ptr<Model> model;
  TokenizerFiles tokenizer;
  std::unique_ptr<Task> task;

  TaskData data;                       // the rows to train on or to predict
  TaskData eval_data;                  // may be empty
  std::shared_ptr<const Packs> packs;  // of `data`; null unless a batch counts packs
  std::string fingerprint;             // of the tokenised data

  TokenId eos_id = -1;                                  // that rows are taught to end with
  std::string chat_template;                            // that rows were rendered with, if any
  PromptStyle prompts;                                  // that the model is trained on, or was
  AnswerLengths answers;                                // of the rows that it is or was trained on
  std::optional<Path> generation_config;                // the base model's file
  std::optional<GenerationSettings> generation;         // set when text is to be generated
  std::optional<GenerationSettings> sample_generation;  // set when the report shows answers

  // In a model with language codes: the tokens round each text, and the settings that make it answer in the
  // target's language.
  std::optional<TokenFrame> source_frame;
  std::optional<TokenFrame> target_frame;
  std::map<std::string, TokenId> language_settings;

  std::vector<int64_t> new_token_ids;  // that this job has added to the tokenizer
  int64_t grown_rows = 0;              // of the embedding and the head, over the base model's

  std::vector<std::string> notes;
  std::vector<std::string> warnings;

  bool trains() const { return kind == JobKind::kTrain; }
  // Whether the loss compares the model with the one that training began with.
  bool has_reference() const;
  BatchSampler batches() const { return {options.batch(), data.size(), packs}; }
  // The metrics that its evaluations give. None if it has no rows to evaluate on.
  std::vector<Metric> metrics() const;
  // Options with which the run can be repeated, for its summary and its checkpoints.
  nlohmann::ordered_json recorded_options() const;
};

// Collective. Resolves the options, and reads the model's small files and the data.
Job open_job(Communicator& world, const FrozenOptions& asked, const JobRequest& request);

}  // namespace ringtune
