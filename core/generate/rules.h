#pragma once

#include <limits>
#include <span>

#include "core/generate/token_request.h"

namespace ringtune {

// The score of a token that may not come next.
constexpr float kForbidden = -std::numeric_limits<float>::infinity();

// What the settings say about the tokens after one prompt, whichever search picks them. A sequence includes
// the prompt.
class Rules {
 public:
  Rules(const GenerationSettings& settings, size_t prompt_length);

  const GenerationSettings& settings() const { return *settings_; }
  size_t prompt_length() const { return prompt_length_; }
  size_t max_length() const { return max_length_; }

  // Fails unless the choices come from a row of usable numbers for each branch.
  void check(std::span<const TokenChoice> choices, size_t branches) const;
  // Lists the tokens that are penalised, forced and forbidden after `sequence`.
  void add_lists(std::span<const TokenId> sequence, TokenRequest& request) const;
  bool is_finished(std::span<const TokenId> sequence) const;
  [[noreturn]] void reject_dead_end(size_t length) const;

 private:
  const GenerationSettings* settings_;
  size_t prompt_length_;
  size_t min_length_;
  size_t max_length_;
};

}  // namespace ringtune
