#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/generate/answer_lengths.h"
#include "core/support/files.h"
#include "core/text/token_id.h"

namespace ringtune {

struct GenerationOptions;

// When a beam search that holds num_beams finished sequences ends: early_stopping true, false and "never".
enum class EarlyStopping { kAtOnce, kWhenBetterIsUnlikely, kWhenBetterIsImpossible };

// What transformers' GenerationConfig holds, as far as we implement it.
struct GenerationSettings {
  int64_t vocabulary = 0;
  std::vector<TokenId> eos_ids;

  // A length counts the prompt. Every limit that is set holds.
  int64_t max_positions = 0;
  std::optional<int64_t> max_length;
  std::optional<int64_t> max_new_tokens;
  int64_t min_length = 0;
  int64_t min_new_tokens = 0;

  int64_t num_beams = 1;
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::kWhenBetterIsUnlikely;

  bool do_sample = false;
  double temperature = 1;
  int64_t top_k = 50;  // 0: all
  double top_p = 1;
  double min_p = 0;

  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  std::optional<TokenId> forced_bos_id;
  std::vector<TokenId> forced_eos_ids;
  std::vector<TokenId> suppress_tokens;
  std::vector<TokenId> begin_suppress_tokens;
  std::vector<std::vector<TokenId>> bad_words;  // none is empty

  bool is_eos(TokenId token) const;
  // The most tokens that may follow a prompt. 0 when it leaves no room.
  int64_t most_new_tokens(int64_t prompt_tokens) const;
};

// The model's side of the settings.
struct GeneratingModel {
  Path config_json;
  std::optional<Path> generation_config_json;
  int64_t vocabulary = 0;
  int64_t max_positions = 0;
  TokenId taught_eos = -1;                           // stops generation besides those that the files name
  AnswerLengths answers;                             // which the files' limits must allow
  std::map<std::string, TokenId> language_settings;  // these replace the files' own
};

// The options win over the files. Rejects by name a setting that we do not implement.
GenerationSettings read_generation_settings(const GenerationOptions& options, const GeneratingModel& model);

// One line for the run's header.
std::string describe(const GenerationSettings& settings);

}  // namespace ringtune
