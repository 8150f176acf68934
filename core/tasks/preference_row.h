#pragma once

#include <array>
#include <cstdint>

// What a preference loss knows of a row. Its answers are the chosen one and the rejected one, or a single
// one.
namespace ringtune {

struct PreferenceRow {
  // The example's targets are those of the prompt, if that is learnt too, and then those of each answer.
  int64_t prompt_targets = 0;
  std::array<int64_t, 2> answer_targets{};
  float value = 0;  // a pair's margin, or 1 for a good answer and -1 for a bad one

  // The reference model's scores. A single answer's second is that of its prompt with another row's answer.
  std::array<double, 2> reference{};
  // These two are of the whole batch.
  double kl = 0;
  double mean_imitated_targets = 1;

  // The targets of the loss's supervised term: the prompt's and the first answer's.
  int64_t imitated_targets() const { return prompt_targets + answer_targets[0]; }
};

// Sums over an answer's tokens.
struct AnswerScores {
  double score = 0;  // the log-probability as the loss weighs it, or a reward model's output
  double log_probability = 0;
  double entropy = 0;
  double logits = 0;
  double best_tokens = 0;
  double log_sums_of_squares = 0;
};

// What the model makes of a row.
struct RowScores {
  std::array<AnswerScores, 2> answers;
  double prompt_log_probability = 0;
};

}  // namespace ringtune
