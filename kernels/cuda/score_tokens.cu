#include <cfloat>

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

// A block per row. One pass finds the maximum, and a second takes the sums.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) score_tokens_kernel(ScoreTokens op) {
  const int64_t start = block_index() * op.stride;
  const auto for_own_logits = [&](const auto& visit) {
    for_own_columns<N>(op.stride, [&](int64_t column) {
      Floats<N> logits = load_vector<T, N>(op.logits, start + column);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (column + i < op.classes) visit(logits[i]);
      }
    });
  };

  float largest = -FLT_MAX;
  for_own_logits([&](float logit) { largest = fmaxf(largest, logit); });
  largest = reduce_block(largest, Larger{});

  float total = 0;
  float gaps = 0;
  float squares = 0;
  float logits = 0;
  for_own_logits([&](float logit) {
    const float odds = expf(logit - largest);
    total += odds;
    gaps += odds * (logit - largest);
    squares += odds * odds;
    logits += logit;
  });
  total = reduce_block(total, Plus{});
  gaps = reduce_block(gaps, Plus{});
  squares = reduce_block(squares, Plus{});
  logits = reduce_block(logits, Plus{});
  if (thread_index() != 0) return;

  const float gap = widen(static_cast<const T*>(op.logits)[start + op.labels[block_index()]]) - largest;
  const float log_total = logf(total);
  op.scores[block_index()] = {gap - log_total, log_total - gaps / total,
                              logits / static_cast<float>(op.classes), gap == 0 ? 1.0F : 0.0F,
                              logf(squares) - 2 * log_total};
}

}  // namespace

void run(const ScoreTokens& op, Stream stream) {
  with_vectors(op.dtype, {op.logits}, {op.stride}, [&]<class T, int N> {
    launch(score_tokens_kernel<T, N>, op, op.rows, threads_for(op.stride / N), stream);
  });
}

}  // namespace ringtune::cuda
