#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/data/labels.h"
#include "core/data/row_schema.h"
#include "core/data/store/dataset.h"
#include "core/data/store/prompt_style.h"
#include "core/options/data_options.h"

namespace ringtune {

// The model's side of data preparation.
struct TextModel {
  Path tokenizer_json;
  std::optional<Path> tokenizer_config;
  std::optional<Path> special_tokens_map;
  std::vector<TokenId> config_eos_ids;  // used when the tokenizer's files name no EOS
  int64_t embedding_rows = 0;
  int64_t max_positions = 0;
  std::optional<TokenId> config_bos_id;  // only to check that the tokenizer is this model's
  std::optional<Path> chat_template_jinja;
  bool has_random_weights = false;  // which suit any tokenizer that fits their table
  // A row's prompt_tokens then counts the tokens before the second text of its pair.
  bool takes_token_types = false;
  // These replace the tokenizer's own special tokens, in a model with language codes.
  std::optional<TokenFrame> source_frame;
  std::optional<TokenFrame> target_frame;
};

enum class DataRole { kTrain, kEvaluate, kPredict };

// Whether the role's only row is the option `prompt`. Its file is in memory, and the path would mean nothing
// to the user, so messages say kSinglePrompt.
inline bool is_single_prompt(const DataOptions& options, DataRole role) {
  return role == DataRole::kPredict && !options.prompt.empty();
}
inline constexpr const char* kSinglePrompt = "the prompt";

struct DataRequest {
  DataRole role = DataRole::kTrain;  // picks train_file, eval_file or predict_file
  RowSchema rows{RowFormat::kText};
  bool keeps_answers = false;  // to score generated text against
  PromptStyle prompts;         // as in training; the training rows set their own

  bool lacks_answers() const { return role == DataRole::kPredict && !rows.scores_whole_texts; }
};

struct PreparedData {
  Dataset dataset;
  int64_t max_length = 0;             // the limit that was applied
  std::string description;            // one line: what was read, its columns, rows and tokens
  std::vector<std::string> warnings;  // rows that were cut or dropped, and the like
  std::string fingerprint;            // equal wherever data, tokenizer and settings are equal
  TokenId eos_id = -1;                // for chats, the token that ends the assistant's turn
  std::vector<LabelUse> labels;       // in the order of their first rows
  int64_t max_target_length = 0;      // for seq2seq, the limit that was applied
  std::string chat_template;          // the text that was used; empty unless there are chat rows
  int64_t rows_that_teach_eos = 0;
  PromptStyle prompts;  // how to put a plain prompt so that it is like these rows
};

// The format that the columns of the role's first file, and the options that name columns, imply. Nothing,
// only for prediction, when they fit several.
std::optional<RowFormat> infer_row_format(const DataOptions& options, DataRole role, bool is_encoder_decoder);

// Reads, tokenises and checks the files, through a cache that processes share safely. Except for prediction,
// every row of the result has a label or a target.
PreparedData prepare_data(const DataOptions& options, const DataRequest& request, const TextModel& model,
                          int threads);

class RowEncoder;

// Tokenises single rows to predict as prepare_data would, and leaves nothing of them on disk.
class PromptEncoder {
 public:
  PromptEncoder(DataOptions options, const DataRequest& request, const TextModel& model);

  // `row` is a JSON object.
  std::vector<TokenId> encode(const std::string& row) const;

 private:
  DataOptions options_;
  std::shared_ptr<const RowEncoder> encoder_;
};

}  // namespace ringtune
