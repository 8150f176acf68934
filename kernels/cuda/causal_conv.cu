#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

// A block per row. Its neighbours' rows come from the cache.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads, 1) causal_conv_kernel(CausalConv op) {
  for_own_columns<N>(op.width, [&](int64_t column) {
    Floats<N> sums{};
    for (int distance = 0; distance < op.taps; ++distance) {
      const int64_t source = op.source_of(block_index(), distance);
      if (source < 0) break;
      const Floats<N> input = load_vector<T, N>(op.input, source * op.width + column);
      const Floats<N> weights = load_vector<T, N>(op.weights, (op.taps - 1 - distance) * op.width + column);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += weights[i] * input[i];
    }
    store_vector<T, N>(op.output, block_index() * op.width + column, sums);
  });
}

}  // namespace

void run(const CausalConv& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.weights, op.output}, {op.width}, [&]<class T, int N> {
    launch(causal_conv_kernel<T, N>, op, op.rows, threads_for(op.width / N), stream);
  });
}

}  // namespace ringtune::cuda
