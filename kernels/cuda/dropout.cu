#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) dropout_kernel(Dropout op) {
  const int64_t start = block_index() * op.width;
  const uint64_t key = derive_key(op.token_keys[block_index()], op.module_key);
  const float boost = 1 / (1 - op.probability);
  for_own_columns<N>(op.width, [&](int64_t column) {
    const Floats<N> input = load_vector<T, N>(op.input, start + column);
    Floats<N> output = op.add_to_output ? load_vector<T, N>(op.output, start + column) : Floats<N>{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      // The product is not fused with the sum, so that the bits are the CPU's.
      const float dropped =
          __fmul_rn(input[i], survives_dropout(key, column + i, op.probability) ? boost : 0);
      output[i] = op.add_to_output ? output[i] + dropped : dropped;
    }
    store_vector<T, N>(op.output, start + column, output);
  });
}

}  // namespace

void run(const Dropout& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.output}, {op.width}, [&]<class T, int N> {
    launch(dropout_kernel<T, N>, op, op.tokens, threads_for(op.width / N), stream);
  });
}

}  // namespace ringtune::cuda
