#include "core/generate/rules.h"

#include <algorithm>
#include <cmath>

#include "core/support/error.h"

namespace ringtune {
namespace {

using Tokens = std::span<const TokenId>;

std::vector<TokenId> distinct(Tokens sequence) {
  std::vector<TokenId> tokens(sequence.begin(), sequence.end());
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return tokens;
}

// As in transformers, a phrase that is longer than the sequence is let through, even by one token.
bool would_complete(Tokens phrase, Tokens sequence) {
  const size_t start = phrase.size() - 1;
  return phrase.size() <= sequence.size() && std::ranges::equal(phrase.first(start), sequence.last(start));
}

}  // namespace

Rules::Rules(const GenerationSettings& settings, size_t prompt_length)
    : settings_(&settings),
      prompt_length_(prompt_length),
      min_length_(std::max<size_t>(settings.min_length, prompt_length + settings.min_new_tokens)),
      max_length_(prompt_length + settings.most_new_tokens(static_cast<int64_t>(prompt_length))) {}

void Rules::check(std::span<const TokenChoice> choices, size_t branches) const {
  if (branches == 0 || choices.size() != branches * choices_per_branch(*settings_))
    fail("A search with {} branches was given {} choices.", branches, choices.size());
  if (std::ranges::any_of(choices, [](const TokenChoice& choice) { return std::isnan(choice.score); })) {
    fail(
        "The model's scores for the next token are NaN or infinite. With fp16, try --dtype bfloat16 or "
        "float32. Otherwise its weights are damaged, or its training diverged.");
  }
}

// The order is transformers', and it matters: forcing overrules what is above it.
void Rules::add_lists(Tokens sequence, TokenRequest& request) const {
  const GenerationSettings& settings = *settings_;
  const size_t length = sequence.size();
  std::vector<TokenId> forbidden;
  const auto forbid = [&](Tokens tokens) { forbidden.insert(forbidden.end(), tokens.begin(), tokens.end()); };
  const auto forbid_completing = [&](Tokens phrase) {
    if (would_complete(phrase, sequence)) forbid(phrase.last(1));
  };
  const auto ngram = static_cast<size_t>(settings.no_repeat_ngram_size);
  for (size_t at = 0; ngram > 0 && at + ngram <= length; ++at) forbid_completing(sequence.subspan(at, ngram));
  for (const std::vector<TokenId>& word : settings.bad_words) forbid_completing(word);
  if (length < min_length_) forbid(settings.eos_ids);

  Tokens forced;
  if (length == 1 && settings.forced_bos_id) forced = {&*settings.forced_bos_id, 1};
  if (length + 1 == max_length_ && !settings.forced_eos_ids.empty()) forced = settings.forced_eos_ids;
  if (!forced.empty()) forbidden.clear();

  forbid(settings.suppress_tokens);
  const size_t first_choice = prompt_length_ == 1 && settings.forced_bos_id ? 2 : prompt_length_;
  if (length == first_choice) forbid(settings.begin_suppress_tokens);

  request.add_list(distinct(settings.repetition_penalty != 1 ? sequence : Tokens()));
  request.add_list(distinct(forced));
  request.add_list(distinct(forbidden));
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
