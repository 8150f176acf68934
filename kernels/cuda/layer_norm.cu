#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/row_dropout.cuh"

namespace ringtune::cuda {
namespace {

// A block per row. A thread keeps its last vector in registers, and at usual widths that is its only one.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) layer_norm_forward_kernel(LayerNormForward op) {
  const int64_t start = block_index() * op.width;
  const auto count = static_cast<float>(op.width);
  const RowDropout dropout(op.dropout, block_index(), op.residual != nullptr);
  Floats<N> held{};
  int64_t held_column = 0;
  float total = 0;
  for_own_columns<N>(op.width, [&](int64_t column) {
    held = load_vector<T, N>(op.input, start + column);
    held_column = column;
    if (op.residual) {
      const Floats<N> residual = load_vector<T, N>(op.residual, start + column);
      dropout.apply(held, column);
#pragma unroll
      for (int i = 0; i < N; ++i) held[i] = round_to<T>(residual[i] + round_to<T>(held[i]));
      store_vector<T, N>(op.sum, start + column, held);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) total += held[i];
  });
  const float mean = reduce_block(total, Plus{}) / count;

  const auto centred = [&](int64_t column) {
    Floats<N> values = held;
    if (column != held_column) values = load_vector<T, N>(op.residual ? op.sum : op.input, start + column);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] -= mean;
    return values;
  };
  float squares = 0;
  for_own_columns<N>(op.width, [&](int64_t column) {
    const Floats<N> values = centred(column);
#pragma unroll
    for (int i = 0; i < N; ++i) squares += values[i] * values[i];
  });
  const float inverse_deviation = rsqrtf(reduce_block(squares, Plus{}) / count + op.epsilon);
  if (thread_index() == 0) {
    op.mean[block_index()] = mean;
    op.inverse_deviation[block_index()] = inverse_deviation;
  }

  for_own_columns<N>(op.width, [&](int64_t column) {
    Floats<N> values = centred(column);
    const Floats<N> weight = load_vector<T, N>(op.weight, column);
    const Floats<N> bias = load_vector<T, N>(op.bias, column);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = weight[i] * (values[i] * inverse_deviation) + bias[i];
    store_vector<T, N>(op.output, start + column, values);
  });
}

// The second launch bound, of blocks per multiprocessor, keeps ptxas from spilling registers to fit more.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads, 2) layer_norm_backward_kernel(LayerNormBackward op) {
  const int64_t start = block_index() * op.width;
  const auto count = static_cast<float>(op.width);
  const float mean = op.mean[block_index()];
  const float inverse_deviation = op.inverse_deviation[block_index()];
  Floats<N> normed{};
  Floats<N> grad_normed{};
  int64_t held_column = -1;
  const auto load_columns = [&](int64_t column) {
    if (column == held_column) return;
    held_column = column;
    normed = load_vector<T, N>(op.sum, start + column);
    grad_normed = load_vector<T, N>(op.grad_output, start + column);
    const Floats<N> weight = load_vector<T, N>(op.weight, column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      normed[i] = (normed[i] - mean) * inverse_deviation;
      grad_normed[i] *= weight[i];
    }
  };

  float total = 0;
  float products = 0;
  for_own_columns<N>(op.width, [&](int64_t column) {
    load_columns(column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      total += grad_normed[i];
      products += grad_normed[i] * normed[i];
    }
  });
  const float shift = reduce_block(total, Plus{}) / count;
  const float projection = reduce_block(products, Plus{}) / count;

  const RowDropout dropout(op.dropout, block_index(), op.grad_input != nullptr);
  for_own_columns<N>(op.width, [&](int64_t column) {
    load_columns(column);
    Floats<N> gradient = op.grad_skip ? load_vector<T, N>(op.grad_skip, start + column) : Floats<N>{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      gradient[i] =
          round_to<T>(gradient[i] + (grad_normed[i] - shift - normed[i] * projection) * inverse_deviation);
    }
    store_vector<T, N>(op.grad_sum, start + column, gradient);
    if (!op.grad_input) return;
    dropout.apply(gradient, column);
    store_vector<T, N>(op.grad_input, start + column, gradient);
  });
}

}  // namespace

void run(const LayerNormForward& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.residual, op.weight, op.bias, op.sum, op.output}, {op.width},
               [&]<class T, int N> {
                 launch(layer_norm_forward_kernel<T, N>, op, op.rows, threads_for(op.width / N), stream);
               });
}

void run(const LayerNormBackward& op, Stream stream) {
  with_vectors(op.dtype, {op.sum, op.weight, op.grad_output, op.grad_skip, op.grad_sum, op.grad_input},
               {op.width}, [&]<class T, int N> {
                 launch(layer_norm_backward_kernel<T, N>, op, op.rows, threads_for(op.width / N), stream);
               });
}

}  // namespace ringtune::cuda
