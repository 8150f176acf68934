#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

// A block per row. The second pass finds the row in the cache.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) rms_norm_forward_kernel(RmsNormForward op) {
  const int64_t start = block_index() * op.width;
  float squares = 0;
  for_own_columns<N>(op.width, [&](int64_t column) {
    const Floats<N> input = load_vector<T, N>(op.input, start + column);
#pragma unroll
    for (int i = 0; i < N; ++i) squares += input[i] * input[i];
  });
  const float inverse_rms = rsqrtf(reduce_block(squares, Plus{}) / static_cast<float>(op.width) + op.epsilon);
  if (thread_index() == 0) op.inverse_rms[block_index()] = inverse_rms;

  for_own_columns<N>(op.width, [&](int64_t column) {
    Floats<N> values = load_vector<T, N>(op.input, start + column);
    const Floats<N> weight = load_vector<T, N>(op.weight, column);
    const Floats<N> residual = op.residual ? load_vector<T, N>(op.residual, start + column) : Floats<N>{};
#pragma unroll
    for (int i = 0; i < N; ++i)
      values[i] = (weight[i] + op.weight_offset) * round_to<T>(values[i] * inverse_rms) + residual[i];
    store_vector<T, N>(op.output, block_index() * op.output_stride + column, values);
  });
}

template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) rms_norm_backward_kernel(RmsNormBackward op) {
  const int64_t start = block_index() * op.width;
  const float inverse_rms = op.inverse_rms[block_index()];
  Floats<N> normed;
  Floats<N> grad_normed;
  const auto load_columns = [&](int64_t column) {
    normed = load_vector<T, N>(op.input, start + column);
    grad_normed = load_vector<T, N>(op.grad_output, start + column);
    const Floats<N> weight = load_vector<T, N>(op.weight, column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      normed[i] *= inverse_rms;
      grad_normed[i] *= weight[i] + op.weight_offset;
    }
  };

  float products = 0;
  for_own_columns<N>(op.width, [&](int64_t column) {
    load_columns(column);
#pragma unroll
    for (int i = 0; i < N; ++i) products += grad_normed[i] * normed[i];
  });
  const float projection = reduce_block(products, Plus{}) / static_cast<float>(op.width);

  for_own_columns<N>(op.width, [&](int64_t column) {
    load_columns(column);
    Floats<N> gradient = op.grad_skip ? load_vector<T, N>(op.grad_skip, start + column) : Floats<N>{};
#pragma unroll
    for (int i = 0; i < N; ++i) gradient[i] += (grad_normed[i] - normed[i] * projection) * inverse_rms;
    store_vector<T, N>(op.grad_input, start + column, gradient);
  });
}

}  // namespace

void run(const RmsNormForward& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.weight, op.residual, op.output}, {op.width, op.output_stride},
               [&]<class T, int N> {
                 launch(rms_norm_forward_kernel<T, N>, op, op.rows, threads_for(op.width / N), stream);
               });
}

void run(const RmsNormBackward& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.weight, op.grad_output, op.grad_skip, op.grad_input}, {op.width},
               [&]<class T, int N> {
                 launch(rms_norm_backward_kernel<T, N>, op, op.rows, threads_for(op.width / N), stream);
               });
}

}  // namespace ringtune::cuda
