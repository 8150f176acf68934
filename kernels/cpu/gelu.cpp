#include <cmath>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_dropout.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

// Abramowitz and Stegun's formula 26.2.17, which is within 7.5e-8 and, unlike std::erf, vectorises.
inline GeluGate erf_gate(float x) {
  const float density = kNormalPeak * fast_exp(-0.5F * x * x);
  const float t = 1 / (1 + 0.2316419F * std::abs(x));
  const float series =
      0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F)));
  const float tail = density * t * series;
  return {x < 0 ? tail : 1 - tail, density};
}

// Calls `body.template operator()<T>(gate_of)`.
template <class Body>
void with_gate(DType dtype, GeluForm form, const Body& body) {
  with_type(dtype, [&]<class T> {
    if (form == GeluForm::kErf) {
      body.template operator()<T>([](float x) { return erf_gate(x); });
    } else if (form == GeluForm::kRelu) {
      body.template operator()<T>([](float x) { return step_gate(x); });
    } else {
      body.template operator()<T>([](float x) { return tanh_gate(x, [](float y) { return fast_exp(y); }); });
    }
  });
}

}  // namespace

void run(const GeluForward& op) {
  with_gate(op.dtype, op.form, [&]<class T>(auto gate_of) {
    // A struct inside an `omp simd` loop is kept in memory, and the loop then stays scalar.
    const auto gelu = [=](float x) { return x * gate_of(x).value; };
    parallel_for(op.rows, op.width, [op, gelu](int64_t row) {
      const int64_t width = op.width;
      const T* input = static_cast<const T*>(op.input) + row * width;
      T* output = static_cast<T*>(op.output) + row * width;
      with_row_dropout(op.dropout, row, [=](auto kept) {
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) store(output[i], gelu(widen(input[i])) * kept(i));
      });
    });
  });
}

void run(const GeluBackward& op) {
  with_gate(op.dtype, op.form, [&]<class T>(auto gate_of) {
    const auto slope = [=](float x) {
      const GeluGate gate = gate_of(x);
      return gate.value + x * gate.slope;
    };
    parallel_for(op.rows, op.width, [op, slope](int64_t row) {
      const int64_t width = op.width;
      const T* input = static_cast<const T*>(op.input) + row * width;
      const T* grad_output = static_cast<const T*>(op.grad_output) + row * width;
      T* grad_input = static_cast<T*>(op.grad_input) + row * width;
      with_row_dropout(op.dropout, row, [=](auto kept) {
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) {
          store(grad_input[i], widen(grad_output[i]) * kept(i) * slope(widen(input[i])));
        }
      });
    });
  });
}

}  // namespace ringtune::cpu
