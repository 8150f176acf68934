#include "core/generate/search.h"

#include "core/generate/beam_search.h"
#include "core/generate/rules.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

// Greedy search and sampling: one sequence, and no way back.
class SingleSearch final : public Search {
 public:
  SingleSearch(const GenerationSettings& settings, std::span<const TokenId> prompt, uint64_t key)
      : rules_(settings, prompt.size()), sequence_(prompt.begin(), prompt.end()), key_(key) {}

  void ask(TokenRequest& request) const override {
    rules_.add_lists(sequence_, request);
    if (rules_.settings().do_sample)
      request.keys.push_back(
          derive_key(derive_key(key_, "sampling"), sequence_.size() - rules_.prompt_length()));
  }

  std::vector<Branch> advance(std::span<const TokenChoice> choices) override {
    rules_.check(choices, 1);
    const auto [score, token] = choices.front();
    if (score == kForbidden) rules_.reject_dead_end(sequence_.size());
    sequence_.push_back(token);
    if (rules_.is_finished(sequence_)) return {};
    return {{.parent = 0, .token = token}};
  }

  std::vector<TokenId> result() const override {
    return {sequence_.begin() + static_cast<ptrdiff_t>(rules_.prompt_length()), sequence_.end()};
  }

 private:
  Rules rules_;
  std::vector<TokenId> sequence_;
  uint64_t key_;
};

}  // namespace

std::unique_ptr<Search> start_search(const GenerationSettings& settings, std::span<const TokenId> prompt,
                                     uint64_t key) {
  if (settings.most_new_tokens(std::ssize(prompt)) == 0) {
    reject("A prompt of {} tokens leaves no room for an answer. Shorten it, or give --max_new_tokens.",
           prompt.size());
  }
  for (const TokenId token : prompt) {
    if (token < 0 || token >= settings.vocabulary) {
      reject("A prompt holds the id {}, but the model's ids run from 0 to {}. Use the model's own tokenizer.",
             token, settings.vocabulary - 1);
    }
  }
  if (settings.num_beams > 1) return std::make_unique<BeamSearch>(settings, prompt);
  return std::make_unique<SingleSearch>(settings, prompt, key);
}

}  // namespace ringtune
