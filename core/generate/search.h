#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/generate/token_request.h"

namespace ringtune {

// Chooses one row's tokens, step by step, from the best that ChooseTokens finds. It knows no model and no
// device.
class Search {
 public:
  // A sequence that is still growing: which of the last step's it continues, and with what.
  struct Branch {
    size_t parent;
    TokenId token;
  };

  virtual ~Search() = default;

  // Adds a row for each branch. At first the prompt is the one branch.
  virtual void ask(TokenRequest& request) const = 0;
  // Takes the choices of those rows. Returns the branches that the model must score next, at most num_beams;
  // none when the search is over.
  virtual std::vector<Branch> advance(std::span<const TokenChoice> choices) = 0;
  // What follows the prompt, with the EOS that ended it, if one did.
  virtual std::vector<TokenId> result() const = 0;
};

// Greedy, sampling or beam search. An encoder-decoder's prompt is its decoder's start token. The prompt must
// leave room for a token, and the settings must outlive the search. Samples depend on `key` alone.
std::unique_ptr<Search> start_search(const GenerationSettings& settings, std::span<const TokenId> prompt,
                                     uint64_t key);

}  // namespace ringtune
