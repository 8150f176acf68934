#pragma once

#include "core/generate/rules.h"
#include "core/generate/search.h"

namespace ringtune {

// Grows the num_beams likeliest sequences, and returns the best of those that finish.
class BeamSearch final : public Search {
 public:
  BeamSearch(const GenerationSettings& settings, std::span<const TokenId> prompt);

  void ask(TokenRequest& request) const override;
  std::vector<Branch> advance(std::span<const TokenChoice> choices) override;
  std::vector<TokenId> result() const override;

 private:
  struct Beam {
    std::vector<TokenId> sequence;
    float log_probability;
  };
  struct Candidate {
    Branch branch;
    float log_probability;
  };

  std::vector<Candidate> best_candidates(std::span<const TokenChoice> choices) const;
  double score(float log_probability, size_t length) const;
  void finish(const Beam& beam);
  bool is_over() const;

  Rules rules_;
  size_t width_;
  std::vector<Beam> growing_;            // the likeliest first
  std::vector<double> finished_scores_;  // at most width_, the best first
  std::vector<TokenId> best_;
};

}  // namespace ringtune
