#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/options/row_selection.h"

namespace ringtune {

enum class Truncation { kKeepStart, kKeepEnd, kDrop, kError };

enum class PackingStrategy { kBestFit, kBestFitSplit, kWrapped };

struct DataOptions {
  std::vector<std::string> train_file;
  std::vector<std::string> eval_file;
  std::vector<std::string> predict_file;
  std::string prompt;  // in place of predict_file
  std::string system_prompt;
  std::string data_mixture;
  std::optional<int64_t> max_train_samples;
  std::optional<int64_t> max_eval_samples;
  std::optional<int64_t> max_predict_samples;
  std::string encoding = "UTF-8";
  std::string text_column;  // or several, with commas between them
  std::string text_pair_column;
  std::string label_column;
  std::vector<std::string> label_columns;
  std::vector<std::string> labels;
  std::vector<std::string> ignored_labels;
  std::string prompt_column;
  std::string prompt_template;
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
  bool packing = false;
  PackingStrategy packing_strategy = PackingStrategy::kBestFit;
  bool completion_only_loss = true;
  bool assistant_only_loss = true;
  std::optional<bool> as_chat;
  std::string chat_template;
  std::string eos_token;
  std::vector<std::string> additional_special_tokens;

  // These follow from other options.
  RowSelection train_selection;
  RowSelection eval_selection;
  std::string fetched_template;  // the folder of a chat_template that is a name on the Hub
  bool is_truncation_given = false;
  bool prefers_text_column = false;  // as TRL does, when a row has Alpaca's columns too

  const std::string& template_source() const {
    return fetched_template.empty() ? chat_template : fetched_template;
  }
  // Whether packing splits long rows itself, so that they need not be truncated first.
  bool recuts_rows() const { return packing && packing_strategy != PackingStrategy::kBestFit; }
};

// All the settings that decide a row's tokens, as a text that keys the token cache.
std::string settings_that_shape_data(const DataOptions& options);

}  // namespace ringtune
