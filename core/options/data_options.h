#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ringtune {

enum class Truncation { kKeepStart, kKeepEnd, kDrop, kError };

struct DataOptions {
  std::vector<std::string> train_file;
  std::vector<std::string> eval_file;
  std::vector<std::string> predict_file;
  std::string encoding = "UTF-8";
  std::string text_column;  // or several, with commas between them
  std::string text_pair_column;
  std::string label_column;
  std::vector<std::string> label_columns;
  std::vector<std::string> labels;
  std::vector<std::string> ignored_labels;
  std::string prompt_column;
  std::string completion_column;
  std::string messages_column;
  std::string chosen_column;
  std::string rejected_column;
  std::string source_prefix;
  std::string source_lang;
  std::string target_lang;
  std::vector<std::string> keep_columns;
  std::optional<int64_t> max_length;
  std::optional<int64_t> max_target_length;
  std::optional<int64_t> max_prompt_length;
  std::optional<int64_t> max_completion_length;
  std::optional<int64_t> text_stride;
  Truncation truncation = Truncation::kKeepStart;
  bool completion_only_loss = true;
  bool assistant_only_loss = true;
  std::optional<bool> as_chat;
  std::string chat_template;
  std::string eos_token;
  std::vector<std::string> additional_special_tokens;

  // These two follow from other options.
  bool is_truncation_given = false;
  bool prefers_text_column = false;  // as TRL does, when a row has Alpaca's columns too
};

// All the settings that decide a row's tokens, as a text that keys the token cache.
std::string settings_that_shape_data(const DataOptions& options);

}  // namespace ringtune
