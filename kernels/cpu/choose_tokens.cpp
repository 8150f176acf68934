#include <functional>
#include <span>
#include <vector>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

using Scores = std::span<float>;

// Returns whether the logits are usable.
template <class T>
bool read_scores(const ChooseTokens& op, int64_t row, Scores scores) {
  const T* logits = static_cast<const T*>(op.logits) + row * op.logits_stride;
  std::transform(logits, logits + op.vocabulary, scores.begin(), [](T logit) { return widen(logit); });
  const float highest = maximum(op.vocabulary, -INFINITY,
                                [=](int64_t i) { return std::isnan(scores[i]) ? INFINITY : scores[i]; });
  if (!std::isfinite(highest)) return false;
  if (op.normalises) {
    const auto log_sum = static_cast<float>(std::log(
        sum(op.vocabulary, [=](int64_t i) { return static_cast<double>(fast_exp(scores[i] - highest)); })));
    for (float& score : scores) score = score - highest - log_sum;
  }
  return true;
}

void apply_lists(const ChooseTokens& op, int64_t row, Scores scores) {
  const auto list = [&](ChooseTokens::List which) {
    const int32_t* bounds = op.offsets + row * ChooseTokens::kLists + which;
    return std::span(op.lists + bounds[0], op.lists + bounds[1]);
  };
  for (const int32_t token : list(ChooseTokens::kPenalised))
    scores[token] = penalised(scores[token], op.repetition_penalty);
  if (!list(ChooseTokens::kForced).empty()) std::ranges::fill(scores, -INFINITY);
  for (const int32_t token : list(ChooseTokens::kForced)) scores[token] = 0;
  for (const int32_t token : list(ChooseTokens::kForbidden)) scores[token] = -INFINITY;
}

void keep_best(Scores scores, std::span<TokenChoice> best) {
  std::ranges::fill(best, TokenChoice{-INFINITY, 0});
  for (int32_t token = 0; token < std::ssize(scores); ++token) {
    if (scores[token] <= best.back().score) continue;
    const auto place = std::ranges::upper_bound(best, scores[token], std::greater(), &TokenChoice::score);
    std::shift_right(place, best.end(), 1);
    *place = {scores[token], token};
  }
}

using Candidate = std::pair<float, int32_t>;  // a weight and its token

std::vector<Candidate> top_k(const Sampling& sampling, Scores scores, float best) {
  float lowest = -INFINITY;
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(scores)) {
    std::vector<float> highest(sampling.top_k);
    std::ranges::partial_sort_copy(scores, highest, std::greater());
    lowest = highest.back();
  }
  std::vector<Candidate> candidates;
  for (int32_t token = 0; token < std::ssize(scores); ++token) {
    if (scores[token] >= lowest && scores[token] > -INFINITY)
      candidates.emplace_back(sampling_weight(scores[token], best, sampling.temperature), token);
  }
  return candidates;
}

// Keeps the fewest likeliest tokens that make up the share, at least one. A heap orders only those.
void keep_top_p(std::vector<Candidate>& candidates, double share) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.first;
  std::ranges::make_heap(candidates);
  auto kept = candidates.end();
  double missing = share * total;
  do {
    std::ranges::pop_heap(candidates.begin(), kept--);
    missing -= kept->first;
  } while (missing > 0 && kept != candidates.begin());
  candidates.erase(candidates.begin(), kept);
}

// It stays out of its caller, which is compiled for each type and instruction set.
[[gnu::noinline]] int32_t draw(const Sampling& sampling, Scores scores, float best, uint64_t key) {
  std::vector<Candidate> candidates = top_k(sampling, scores, best);
  if (sampling.top_p < 1) keep_top_p(candidates, sampling.top_p);
  std::pair<double, int32_t> winner{-1, 0};
  for (const auto& [weight, token] : candidates) {
    if (weight >= sampling.min_p) winner = std::max(winner, {speed_in_race(weight, key, token), token});
  }
  return winner.second;
}

}  // namespace

void run(const ChooseTokens& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.vocabulary, [op](int64_t row) {
      const Scores scores(op.scores + row * op.vocabulary, op.vocabulary);
      const std::span choices(op.choices + row * op.count, op.count);
      if (!read_scores<T>(op, row, scores)) {
        std::ranges::fill(choices, TokenChoice{NAN, 0});
        return;
      }
      apply_lists(op, row, scores);
      keep_best(scores, choices);
      // A tiny repetition penalty can raise a score to infinity, which leaves nothing to draw.
      if (op.keys && std::isfinite(choices[0].score))
        choices[0].token = draw(op.sampling, scores, choices[0].score, op.keys[row]);
    });
  });
}

}  // namespace ringtune::cpu
