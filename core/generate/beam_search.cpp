#include "core/generate/beam_search.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace ringtune {

BeamSearch::BeamSearch(const GenerationSettings& settings, std::span<const TokenId> prompt)
    : rules_(settings, prompt.size()),
      width_(settings.num_beams),
      growing_{{{prompt.begin(), prompt.end()}, 0}} {}

void BeamSearch::ask(TokenRequest& request) const {
  for (const Beam& beam : growing_) rules_.add_lists(beam.sequence, request);
}

// The likeliest first, and of equals the earlier.
std::vector<BeamSearch::Candidate> BeamSearch::best_candidates(std::span<const TokenChoice> choices) const {
  const size_t wanted = choices_per_branch(rules_.settings());
  std::vector<Candidate> best;
  for (size_t index = 0; index < choices.size(); ++index) {
    const size_t parent = index / wanted;
    const float sum = growing_[parent].log_probability + choices[index].score;
    if (sum > kForbidden) best.push_back({{parent, choices[index].token}, sum});
  }
  std::ranges::sort(best, {}, [](const Candidate& candidate) {
    return std::tuple(-candidate.log_probability, candidate.branch.parent, candidate.branch.token);
  });
  best.resize(std::min(best.size(), wanted));
  return best;
}

// The penalty counts the EOS, but not the prompt.
double BeamSearch::score(float log_probability, size_t length) const {
  return log_probability /
         std::pow(static_cast<double>(length - rules_.prompt_length()), rules_.settings().length_penalty);
}

void BeamSearch::finish(const Beam& beam) {
  const double beam_score = score(beam.log_probability, beam.sequence.size());
  const auto place = std::ranges::upper_bound(finished_scores_, beam_score, std::greater());
  if (place == finished_scores_.begin()) {
    best_.assign(beam.sequence.begin() + static_cast<ptrdiff_t>(rules_.prompt_length()), beam.sequence.end());
  }
  finished_scores_.insert(place, beam_score);
  if (finished_scores_.size() > width_) finished_scores_.pop_back();
}

bool BeamSearch::is_over() const {
  if (growing_.empty()) return true;
  if (finished_scores_.size() < width_) return false;
  const GenerationSettings& settings = rules_.settings();
  if (settings.early_stopping == EarlyStopping::kAtOnce) return true;
  // A log probability only falls, but a positive penalty can lift its score by length alone.
  const bool may_grow =
      settings.early_stopping == EarlyStopping::kWhenBetterIsImpossible && settings.length_penalty > 0;
  const Beam& leader = growing_.front();
  return score(leader.log_probability, may_grow ? rules_.max_length() : leader.sequence.size()) <=
         finished_scores_.back();
}

std::vector<Search::Branch> BeamSearch::advance(std::span<const TokenChoice> choices) {
  rules_.check(choices, growing_.size());
  const std::vector<Candidate> candidates = best_candidates(choices);
  if (candidates.empty() && finished_scores_.empty())
    rules_.reject_dead_end(growing_.front().sequence.size());
  std::vector<Beam> next;
  std::vector<Branch> branches;
  for (size_t rank = 0; rank < candidates.size() && next.size() < width_; ++rank) {
    const auto& [branch, log_probability] = candidates[rank];
    Beam beam{growing_[branch.parent].sequence, log_probability};
    beam.sequence.push_back(branch.token);
    if (!rules_.is_finished(beam.sequence)) {
      next.push_back(std::move(beam));
      branches.push_back(branch);
    } else if (rank < width_) {  // the others only stand in for beams that finish
      finish(beam);
    }
  }
  growing_ = std::move(next);
  if (!is_over()) return branches;
  growing_.clear();
  return {};
}

std::vector<TokenId> BeamSearch::result() const { return best_; }

}  // namespace ringtune
