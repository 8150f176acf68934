#include "kernels/cuda/row_dropout.cuh"

namespace ringtune::cuda {
namespace {

template <GeluForm Form>
__device__ __forceinline__ GeluGate gate_of(float x) {
  if constexpr (Form == GeluForm::kRelu) {
    return step_gate(x);
  } else if constexpr (Form == GeluForm::kTanh) {
    return tanh_gate(x, [](float y) { return expf(y); });
  } else {
    constexpr float kRootOfHalf = 0.70710678F;
    return {0.5F + 0.5F * erff(x * kRootOfHalf), kNormalPeak * expf(-0.5F * x * x)};
  }
}

template <class T, int N, GeluForm Form>
__global__ void __launch_bounds__(kMaxThreads) gelu_forward_kernel(GeluForward op) {
  const int64_t start = block_index() * op.width;
  const RowDropout dropout(op.dropout, block_index());
  for_own_columns<N>(op.width, [&](int64_t column) {
    Floats<N> values = load_vector<T, N>(op.input, start + column);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] *= gate_of<Form>(values[i]).value;
    dropout.apply(values, column);
    store_vector<T, N>(op.output, start + column, values);
  });
}

template <class T, int N, GeluForm Form>
__global__ void __launch_bounds__(kMaxThreads) gelu_backward_kernel(GeluBackward op) {
  const int64_t start = block_index() * op.width;
  const RowDropout dropout(op.dropout, block_index());
  for_own_columns<N>(op.width, [&](int64_t column) {
    const Floats<N> input = load_vector<T, N>(op.input, start + column);
    Floats<N> gradient = load_vector<T, N>(op.grad_output, start + column);
    dropout.apply(gradient, column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const GeluGate gate = gate_of<Form>(input[i]);
      gradient[i] *= gate.value + input[i] * gate.slope;
    }
    store_vector<T, N>(op.grad_input, start + column, gradient);
  });
}

}  // namespace

void run(const GeluForward& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.output}, {op.width}, [&]<class T, int N> {
    auto* kernel = gelu_forward_kernel<T, N, GeluForm::kErf>;
    if (op.form == GeluForm::kTanh) kernel = gelu_forward_kernel<T, N, GeluForm::kTanh>;
    if (op.form == GeluForm::kRelu) kernel = gelu_forward_kernel<T, N, GeluForm::kRelu>;
    launch(kernel, op, op.rows, threads_for(op.width / N), stream);
  });
}

void run(const GeluBackward& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.grad_output, op.grad_input}, {op.width}, [&]<class T, int N> {
    auto* kernel = gelu_backward_kernel<T, N, GeluForm::kErf>;
    if (op.form == GeluForm::kTanh) kernel = gelu_backward_kernel<T, N, GeluForm::kTanh>;
    if (op.form == GeluForm::kRelu) kernel = gelu_backward_kernel<T, N, GeluForm::kRelu>;
    launch(kernel, op, op.rows, threads_for(op.width / N), stream);
  });
}

}  // namespace ringtune::cuda
