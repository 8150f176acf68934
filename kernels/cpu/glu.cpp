#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

namespace {

float sigmoid_of(float x) { return 1 / (1 + fast_exp(-x)); }

}  // namespace

void run(const GluForward& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      const T* gate_up = static_cast<const T*>(op.gate_up) + row * 2 * op.width;
      T* output = static_cast<T*>(op.output) + row * op.output_stride;
#pragma omp simd
      for (int64_t i = 0; i < op.width; ++i) {
        const float gate = widen(gate_up[i]);
        store(output[i], gate * sigmoid_of(op.activation.argument(gate)) * widen(gate_up[op.width + i]));
      }
    });
  });
}

void run(const GluBackward& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(op.rows, op.width, [op](int64_t row) {
      const T* gate_up = static_cast<const T*>(op.gate_up) + row * 2 * op.width;
      const T* grad_output = static_cast<const T*>(op.grad_output) + row * op.width;
      T* grad_gate_up = static_cast<T*>(op.grad_gate_up) + row * 2 * op.width;
#pragma omp simd
      for (int64_t i = 0; i < op.width; ++i) {
        const float gate = widen(gate_up[i]);
        const float up = widen(gate_up[op.width + i]);
        const float gradient = widen(grad_output[i]);
        const float sigmoid = sigmoid_of(op.activation.argument(gate));
        store(grad_gate_up[i], gradient * up * op.activation.slope(gate, sigmoid));
        store(grad_gate_up[op.width + i], gradient * gate * sigmoid);
      }
    });
  });
}

}  // namespace ringtune::cpu
