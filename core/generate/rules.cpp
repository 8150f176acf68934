#include "core/generate/rules.h"

#include <algorithm>

#include "core/support/error.h"

namespace ringtune {
namespace {

using Tokens = std::span<const TokenId>;

void forbid(Tokens tokens, std::span<float> scores) {
  for (const TokenId token : tokens) scores[token] = kForbidden;
}

void force(Tokens tokens, std::span<float> scores) {
  std::ranges::fill(scores, kForbidden);
  for (const TokenId token : tokens) scores[token] = 0;
}

// Penalises each token once, however often it has occurred.
void penalise_repeats(Tokens sequence, float penalty, std::span<float> scores) {
  std::vector<bool> seen(scores.size());
  for (const TokenId token : sequence) {
    if (seen[token]) continue;
    seen[token] = true;
    scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
  }
}

// As in transformers, a phrase that is longer than the sequence is let through, even by one token.
void forbid_completing(Tokens phrase, Tokens sequence, std::span<float> scores) {
  const size_t start = phrase.size() - 1;
  if (phrase.size() <= sequence.size() && std::ranges::equal(phrase.first(start), sequence.last(start))) {
    scores[phrase.back()] = kForbidden;
  }
}

void forbid_repeated_ngrams(Tokens sequence, size_t size, std::span<float> scores) {
  for (size_t at = 0; at + size <= sequence.size(); ++at)
    forbid_completing(sequence.subspan(at, size), sequence, scores);
}

}  // namespace

Rules::Rules(const GenerationSettings& settings, size_t prompt_length)
    : settings_(&settings),
      prompt_length_(prompt_length),
      min_length_(std::max<size_t>(settings.min_length, prompt_length + settings.min_new_tokens)),
      max_length_(prompt_length + settings.most_new_tokens(static_cast<int64_t>(prompt_length))) {}

void Rules::check(std::span<const float> logits, size_t branches) const {
  const auto vocabulary = static_cast<size_t>(settings_->vocabulary);
  if (branches == 0 || logits.size() != branches * vocabulary) {
    fail("A search with {} branches of {} tokens was given {} scores.", branches, vocabulary, logits.size());
  }
  const auto below_infinity = [](float logit) { return logit < -kForbidden; };  // false for NaN
  const auto possible = [](float logit) { return logit > kForbidden; };
  for (size_t branch = 0; branch < branches; ++branch) {
    const std::span<const float> row = logits.subspan(branch * vocabulary, vocabulary);
    if (!std::ranges::all_of(row, below_infinity) || std::ranges::none_of(row, possible)) {
      fail(
          "The model's scores for the next token are NaN or infinite. With fp16, try --dtype bfloat16 or "
          "float32. Otherwise its weights are damaged, or its training diverged.");
    }
  }
}

// The order is transformers', and it matters: forcing overrules what is above it.
void Rules::apply(Tokens sequence, std::span<float> scores) const {
  const GenerationSettings& settings = *settings_;
  const size_t length = sequence.size();
  if (settings.repetition_penalty != 1)
    penalise_repeats(sequence, static_cast<float>(settings.repetition_penalty), scores);
  if (settings.no_repeat_ngram_size > 0)
    forbid_repeated_ngrams(sequence, settings.no_repeat_ngram_size, scores);
  for (const std::vector<TokenId>& word : settings.bad_words) forbid_completing(word, sequence, scores);
  if (length < min_length_) forbid(settings.eos_ids, scores);
  if (length == 1 && settings.forced_bos_id) force({&*settings.forced_bos_id, 1}, scores);
  if (length + 1 == max_length_ && !settings.forced_eos_ids.empty()) force(settings.forced_eos_ids, scores);
  forbid(settings.suppress_tokens, scores);
  const size_t first_choice = prompt_length_ == 1 && settings.forced_bos_id ? 2 : prompt_length_;
  if (length == first_choice) forbid(settings.begin_suppress_tokens, scores);
}

bool Rules::is_finished(Tokens sequence) const {
  return sequence.size() >= max_length_ || settings_->is_eos(sequence.back());
}

void Rules::reject_dead_end(size_t length) const {
  reject(
      "The generation settings forbid every token after {} new ones. Relax no_repeat_ngram_size, "
      "min_new_tokens, suppress_tokens or bad_words_ids.",
      length - prompt_length_);
}

}  // namespace ringtune
