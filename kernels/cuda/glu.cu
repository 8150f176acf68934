#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

__device__ __forceinline__ float sigmoid_of(float x) { return 1 / (1 + expf(-x)); }

template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) glu_forward_kernel(GluForward op) {
  const int64_t start = block_index() * op.width;
  for_own_columns<N>(op.width, [&](int64_t column) {
    const Floats<N> gate = load_vector<T, N>(op.gate_up, 2 * start + column);
    Floats<N> values = load_vector<T, N>(op.gate_up, 2 * start + op.width + column);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] *= gate[i] * sigmoid_of(op.activation.argument(gate[i]));
    store_vector<T, N>(op.output, block_index() * op.output_stride + column, values);
  });
}

template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads) glu_backward_kernel(GluBackward op) {
  const int64_t start = block_index() * op.width;
  for_own_columns<N>(op.width, [&](int64_t column) {
    const Floats<N> gate = load_vector<T, N>(op.gate_up, 2 * start + column);
    const Floats<N> up = load_vector<T, N>(op.gate_up, 2 * start + op.width + column);
    const Floats<N> gradient = load_vector<T, N>(op.grad_output, start + column);
    Floats<N> grad_gate;
    Floats<N> grad_up;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float sigmoid = sigmoid_of(op.activation.argument(gate[i]));
      grad_gate[i] = gradient[i] * up[i] * op.activation.slope(gate[i], sigmoid);
      grad_up[i] = gradient[i] * gate[i] * sigmoid;
    }
    store_vector<T, N>(op.grad_gate_up, 2 * start + column, grad_gate);
    store_vector<T, N>(op.grad_gate_up, 2 * start + op.width + column, grad_up);
  });
}

}  // namespace

void run(const GluForward& op, Stream stream) {
  with_vectors(op.dtype, {op.gate_up, op.output}, {op.width, op.output_stride}, [&]<class T, int N> {
    launch(glu_forward_kernel<T, N>, op, op.rows, threads_for(op.width / N), stream);
  });
}

void run(const GluBackward& op, Stream stream) {
  with_vectors(op.dtype, {op.gate_up, op.grad_output, op.grad_gate_up}, {op.width}, [&]<class T, int N> {
    launch(glu_backward_kernel<T, N>, op, op.rows, threads_for(op.width / N), stream);
  });
}

}  // namespace ringtune::cuda
