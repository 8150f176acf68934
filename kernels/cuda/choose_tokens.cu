#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

// A block takes a row, and goes over it again for each choice, and for each bit of a threshold. Nothing is
// sorted.
namespace ringtune::cuda {
namespace {

template <class Body>
__device__ __forceinline__ void for_own_tokens(const ChooseTokens& op, const Body& body) {
#pragma unroll 4
  for (int32_t token = thread_index(); token < op.vocabulary; token += block_threads()) body(token);
}

// Combines term(token) over the row.
template <class Value, class Combine, class Term>
__device__ __forceinline__ Value over_row(const ChooseTokens& op, Value value, Combine combine,
                                          const Term& term) {
  for_own_tokens(op, [&](int32_t token) { value = combine(value, term(token)); });
  return reduce_block(value, combine);
}

// Maps floats to integers of the same order. Adding 0 turns -0 into +0.
__device__ __forceinline__ uint32_t ordered_bits(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);
  return (bits >> 31U) != 0 ? ~bits : bits | 0x80000000U;
}

__device__ __forceinline__ uint64_t rank_of(float value, uint32_t tie_break) {
  return uint64_t{ordered_bits(value)} << 32U | tie_break;
}

// A binary search for the highest threshold for which `enough` holds. Only the given bits may be set in it.
template <class Enough>
__device__ __forceinline__ uint64_t highest_threshold(uint64_t bits, const Enough& enough) {
  uint64_t threshold = 0;
  for (uint64_t bit = uint64_t{1} << 63U; bit != 0; bit >>= 1U) {
    if ((bits & bit) != 0 && enough(threshold | bit)) threshold |= bit;
  }
  return threshold;
}

// Returns whether the logits are usable.
template <class T>
__device__ __forceinline__ bool read_scores(const ChooseTokens& op, float* scores) {
  const T* logits = static_cast<const T*>(op.logits) + block_index() * op.logits_stride;
  const float highest = over_row(op, -INFINITY, Larger{}, [&](int32_t token) {
    const float logit = widen(logits[token]);
    scores[token] = logit;
    return logit < INFINITY ? logit : INFINITY;
  });
  if (fabsf(highest) == INFINITY) return false;
  if (op.normalises) {
    const float log_sum =
        logf(over_row(op, 0.0F, Plus{}, [&](int32_t token) { return expf(scores[token] - highest); }));
    for_own_tokens(op, [&](int32_t token) { scores[token] = scores[token] - highest - log_sum; });
  }
  return true;
}

__device__ __forceinline__ void apply_lists(const ChooseTokens& op, float* scores) {
  const int32_t* bounds = op.offsets + block_index() * ChooseTokens::kLists;
  const auto for_listed = [&](ChooseTokens::List list, const auto& change) {
    __syncthreads();
    for (int32_t i = bounds[list] + thread_index(); i < bounds[list + 1]; i += block_threads())
      change(scores[op.lists[i]]);
    __syncthreads();
  };
  for_listed(ChooseTokens::kPenalised,
             [&](float& score) { score = penalised(score, op.repetition_penalty); });
  if (bounds[ChooseTokens::kForced] < bounds[ChooseTokens::kForbidden])
    for_own_tokens(op, [&](int32_t token) { scores[token] = -INFINITY; });
  for_listed(ChooseTokens::kForced, [](float& score) { score = 0; });
  for_listed(ChooseTokens::kForbidden, [](float& score) { score = -INFINITY; });
}

// Returns the best score.
__device__ __forceinline__ float keep_best(const ChooseTokens& op, const float* scores,
                                           TokenChoice* choices) {
  float best = 0;
  uint64_t previous = ~uint64_t{0};
  for (int32_t place = 0; place < op.count; ++place) {
    previous = over_row(op, uint64_t{0}, Larger{}, [&](int32_t token) {
      const uint64_t rank = rank_of(scores[token], ~static_cast<uint32_t>(token));
      return rank < previous && scores[token] > -INFINITY ? rank : 0;
    });
    const auto token = static_cast<int32_t>(~static_cast<uint32_t>(previous));
    const TokenChoice choice = previous == 0 ? TokenChoice{-INFINITY, 0} : TokenChoice{scores[token], token};
    if (thread_index() == 0) choices[place] = choice;
    if (place == 0) best = choice.score;
  }
  __syncthreads();  // the scores may change from here on
  return best;
}

// The scores become weights, which are 0 for the tokens that top_k leaves out.
__device__ __forceinline__ int32_t draw(const ChooseTokens& op, float* scores, float best) {
  constexpr uint64_t kValueBits = 0xFFFF'FFFF'0000'0000;
  const Sampling& sampling = op.sampling;
  const auto reaches = [&](int32_t token, uint64_t threshold) {
    return rank_of(scores[token], token) >= threshold;
  };
  uint64_t lowest = 0;
  if (sampling.top_k > 0 && sampling.top_k < op.vocabulary) {
    lowest = highest_threshold(kValueBits, [&](uint64_t threshold) {
      return over_row(op, 0, Plus{}, [&](int32_t token) { return reaches(token, threshold) ? 1 : 0; }) >=
             sampling.top_k;
    });
  }
  for_own_tokens(op, [&](int32_t token) {
    scores[token] = reaches(token, lowest) ? sampling_weight(scores[token], best, sampling.temperature) : 0;
  });

  lowest = 0;
  if (sampling.top_p < 1) {
    const auto weight_from = [&](uint64_t threshold) {
      return over_row(op, 0.0F, Plus{},
                      [&](int32_t token) { return reaches(token, threshold) ? scores[token] : 0; });
    };
    const double wanted = sampling.top_p * weight_from(0);
    int64_t token_bits = 1;
    while (token_bits < op.vocabulary) token_bits *= 2;
    lowest = highest_threshold(kValueBits | static_cast<uint64_t>(token_bits - 1), [&](uint64_t threshold) {
      const float weight = weight_from(threshold);
      return weight > 0 && weight >= wanted;
    });
  }

  double own_speed = -1;
  int32_t own_token = 0;
  for_own_tokens(op, [&](int32_t token) {
    if (scores[token] == 0 || scores[token] < sampling.min_p || !reaches(token, lowest)) return;
    const double speed = speed_in_race(scores[token], op.keys[block_index()], token);
    if (speed < own_speed) return;
    own_speed = speed;
    own_token = token;
  });
  const double fastest = reduce_block(own_speed, Larger{});
  return reduce_block(own_speed == fastest ? own_token : 0, Larger{});
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads, 1) choose_tokens_kernel(ChooseTokens op) {
  float* scores = op.scores + block_index() * op.vocabulary;
  TokenChoice* choices = op.choices + block_index() * op.count;
  if (!read_scores<T>(op, scores)) {
    for (int32_t place = thread_index(); place < op.count; place += block_threads())
      choices[place] = {NAN, 0};
    return;
  }
  apply_lists(op, scores);
  const float best = keep_best(op, scores, choices);
  // A tiny repetition penalty can raise a score to infinity, which leaves nothing to draw.
  if (!op.keys || fabsf(best) == INFINITY) return;
  const int32_t drawn = draw(op, scores, best);
  if (thread_index() == 0) choices[0].token = drawn;
}

}  // namespace

void run(const ChooseTokens& op, Stream stream) {
  constexpr int kLeastTokensPerThread = 16;
  with_type(op.dtype, [&]<class T> {
    launch(choose_tokens_kernel<T>, op, op.rows, threads_for(op.vocabulary / kLeastTokensPerThread), stream);
  });
}

}  // namespace ringtune::cuda
