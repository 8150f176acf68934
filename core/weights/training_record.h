#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/data/store/prompt_style.h"
#include "core/generate/answer_lengths.h"
#include "core/support/files.h"
#include "core/text/token_id.h"

namespace ringtune {

inline constexpr const char* kRecordFile = "ringtune.json";

// What Hugging Face's files have no place for. It lies beside an adapter or a model that ringtune saved.
struct TrainingRecord {
  // Returns nothing for a folder that another program saved.
  static std::optional<TrainingRecord> read(const Path& folder);
  std::string as_text() const;

  // The options of these names, as training had them.
  bool load_in_4bit = false;
  bool bnb_4bit_use_double_quant = false;
  bool completion_only_loss = false;
  bool assistant_only_loss = false;
  std::optional<int64_t> max_length;
  std::optional<int64_t> max_target_length;
  bool keep_end = false;  // whether that was the truncation
  std::optional<int64_t> data_seed;
  std::optional<bool> as_chat;
  std::vector<std::string> ignored_labels;
  std::string prompt_template;
  std::string source_prefix;
  std::string source_lang;
  std::string target_lang;

  std::optional<PromptStyle> prompts;  // the first release did not record it
  TokenId eos_id = -1;                 // what the rows were taught to end with
  AnswerLengths answers;
  std::string base_fingerprint;  // empty for a model

  std::vector<std::string> classes;  // in the order of the head's outputs
  bool takes_indices = false;        // whether the labels 0, 1, ... stood for them
  std::optional<double> threshold;   // only a head that gives several labels has one

  // These are of preference tuning only.
  std::string task;
  std::string preference_settings;  // a JSON object
  std::string reference_model;      // that a whole model was trained from
  std::string reference_commit;
};

}  // namespace ringtune
