#include <cuda_fp8.h>

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

// Each thread has several loads in flight, so that a row does not wait on one after another.
constexpr int kVectorsInFlight = 4;

// Calls body(column, values) for a thread's vectors of the block's row.
template <class T, int N, class Body>
__device__ __forceinline__ void for_own_vectors(const Fp8Quantize& op, const Body& body) {
  const int64_t step = int64_t{block_threads()} * N;
  for (int64_t first = int64_t{thread_index()} * N; first < op.width; first += kVectorsInFlight * step) {
    Vector<Floats<N>, kVectorsInFlight> values{};
#pragma unroll
    for (int turn = 0; turn < kVectorsInFlight; ++turn) {
      const int64_t column = first + turn * step;
      values[turn] =
          load_vector<T, N>(op.input, block_index() * op.width + (column < op.width ? column : first));
    }
#pragma unroll
    for (int turn = 0; turn < kVectorsInFlight; ++turn) {
      if (first + turn * step < op.width) body(first + turn * step, values[turn]);
    }
  }
}

// A block per row. The second pass finds the row in the cache.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads, 1) fp8_quantize_kernel(Fp8Quantize op) {
  float largest = 0;
  for_own_vectors<T, N>(op, [&](int64_t /*column*/, const Floats<N>& values) {
#pragma unroll
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, fabsf(values[i]));
  });
  const float scale = fp8_scale(reduce_block(largest, Larger{}));
  if (thread_index() == 0) op.scales[block_index()] = scale;

  const float reciprocal = 1 / scale;
  for_own_vectors<T, N>(op, [&](int64_t column, const Floats<N>& values) {
    Vector<uint8_t, N> codes;
#pragma unroll
    for (int i = 0; i < N; ++i)
      codes[i] = __nv_cvt_float_to_fp8(values[i] * reciprocal, __NV_SATFINITE, __NV_E4M3);
    *reinterpret_cast<Vector<uint8_t, N>*>(op.codes + block_index() * op.width + column) = codes;
  });
}

}  // namespace

void run(const Fp8Quantize& op, Stream stream) {
  with_vectors(op.dtype, {op.input, op.codes}, {op.width}, [&]<class T, int N> {
    launch(fp8_quantize_kernel<T, N>, op, op.rows, threads_for(op.width / N / kVectorsInFlight), stream);
  });
}

}  // namespace ringtune::cuda
