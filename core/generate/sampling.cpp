#include "core/generate/sampling.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/generate/rules.h"
#include "kernels/ops/random.h"

namespace ringtune {
namespace {

struct Candidate {
  double weight;  // its probability over that of the likeliest token
  TokenId token;

  bool operator<(const Candidate& other) const {
    return weight != other.weight ? weight < other.weight : token < other.token;
  }
};

// Tokens that tie with the k-th stay in.
std::vector<Candidate> top_k(std::span<const float> scores, size_t k, double temperature) {
  float lowest = kForbidden;
  if (k > 0 && k < scores.size()) {
    std::vector<float> highest(k);
    std::ranges::partial_sort_copy(scores, highest, std::greater());
    lowest = highest.back();
  }
  const double best = std::ranges::max(scores);
  std::vector<Candidate> candidates;
  for (size_t token = 0; token < scores.size(); ++token) {
    if (scores[token] >= lowest && scores[token] > kForbidden) {
      candidates.push_back({std::exp((scores[token] - best) / temperature), static_cast<TokenId>(token)});
    }
  }
  return candidates;
}

// Keeps the fewest likeliest tokens that make up the share, at least one. A heap orders only those.
void keep_top_p(std::vector<Candidate>& candidates, double share) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  std::ranges::make_heap(candidates, std::less());
  auto kept = candidates.end();
  double missing = share * total;
  do {
    std::ranges::pop_heap(candidates.begin(), kept--, std::less());
    missing -= kept->weight;
  } while (missing > 0 && kept != candidates.begin());
  candidates.erase(candidates.begin(), kept);
}

// Each token waits an exponential time at the rate of its weight, and the first to arrive wins. Unlike a walk
// along cumulative probabilities, this rarely changes its mind when another batch rounds the scores
// otherwise.
TokenId race(std::span<const Candidate> candidates, uint64_t key) {
  Candidate winner{.weight = -1, .token = 0};
  for (const auto& [weight, token] : candidates) {
    const double uniform = (static_cast<double>(derive_key(key, token) >> 12U) + 0.5) * 0x1p-52;
    winner = std::max(winner, {weight / -std::log(uniform), token});
  }
  return winner.token;
}

}  // namespace

TokenId sample(const GenerationSettings& settings, std::span<const float> scores, uint64_t key,
               uint64_t step) {
  std::vector<Candidate> candidates = top_k(scores, settings.top_k, settings.temperature);
  if (settings.top_p < 1) keep_top_p(candidates, settings.top_p);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < settings.min_p; });
  return race(candidates, derive_key(derive_key(key, "sampling"), step));
}

}  // namespace ringtune
