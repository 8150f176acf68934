#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/row_dropout.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) dropout_kernel(Dropout op) {
  const int64_t start = block_index() * op.width;
  const RowDropout dropout({op.token_keys, op.module_key, op.probability}, block_index());
  for_own_columns<N>(op.width, [&](int64_t column) {
    Floats<N> values = load_vector<T, N>(op.input, start + column);
    dropout.apply(values, column);
    if (op.add_to_output) {
      const Floats<N> before = load_vector<T, N>(op.output, start + column);
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] += before[i];
    }
    store_vector<T, N>(op.output, start + column, values);
  });
}

}  // namespace

void run(const Dropout& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.output}, {op.width}, [&]<class T, int N> {
    launch(dropout_kernel<T, N>, op, op.tokens, threads_for(op.width / N), stream);
  });
}

}  // namespace ringtune::cuda
