#include <cfloat>

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

// A block per row. One pass finds the maximum and the sum together; a second writes the gradient.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) cross_entropy_kernel(CrossEntropy op) {
  const int64_t start = block_index() * op.stride;
  const int64_t label = op.labels[block_index()];
  // Read before the reductions, whose barriers keep any thread from overwriting it sooner.
  const float label_logit = widen(static_cast<const T*>(op.logits)[start + label]);

  const auto load_logits = [&](int64_t column) {
    Floats<N> logits = load_vector<T, N>(op.logits, start + column);
    if (column + N <= op.classes) return logits;
#pragma unroll
    for (int i = 0; i < N; ++i) logits[i] = column + i < op.classes ? logits[i] : -INFINITY;
    return logits;
  };

  float own_largest = -FLT_MAX;
  float own_total = 0;
  for_own_columns<N>(op.stride, [&](int64_t column) {
    const Floats<N> logits = load_logits(column);
    const float previous = own_largest;
#pragma unroll
    for (int i = 0; i < N; ++i) own_largest = fmaxf(own_largest, logits[i]);
    own_total *= expf(previous - own_largest);
#pragma unroll
    for (int i = 0; i < N; ++i) own_total += expf(logits[i] - own_largest);
  });
  const float largest = reduce_block(own_largest, Larger{});
  const float total = reduce_block(own_total * expf(own_largest - largest), Plus{});
  if (thread_index() == 0) op.losses[block_index()] = logf(total) + (largest - label_logit);

  const float scale = *op.gradient_scale;
  const float inverse_total = 1 / total;
  for_own_columns<N>(op.stride, [&](int64_t column) {
    Floats<N> values = load_logits(column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = (expf(values[i] - largest) * inverse_total - (column + i == label ? 1.0F : 0.0F)) * scale *
                  op.slope_at(values[i]);
    }
    store_vector<T, N>(op.logits, start + column, values);
  });
}

}  // namespace

void run(const CrossEntropy& op, Stream stream) {
  with_vectors(op.dtype, {op.logits}, {op.stride}, [&]<class T, int N> {
    launch(cross_entropy_kernel<T, N>, op, op.rows, threads_for(op.stride / N), stream);
  });
}

}  // namespace ringtune::cuda
