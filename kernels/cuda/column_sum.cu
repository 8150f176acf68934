#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

// A block takes a strip of columns through all the rows, so no sum crosses blocks and the order is fixed.
// A narrow strip makes many blocks; this one still fills a 32-byte memory sector in 16 bits.
constexpr int kSummedColumns = 16;

// The second launch bound, of blocks per multiprocessor, keeps ptxas from spilling registers to fit more.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads, 1) column_sum_kernel(ColumnSum op) {
  constexpr int kLanes = kSummedColumns / N;  // threads to a row
  const int own = thread_index() % kLanes * N;
  const int64_t first = block_index() * kSummedColumns;
  const int64_t rows = first + own < op.width ? op.rows : 0;
  Floats<N> totals{};
#pragma unroll 4
  for (int64_t row = thread_index() / kLanes; row < rows; row += block_threads() / kLanes) {
    const int64_t index = row * op.width + first + own;
    Floats<N> terms = load_vector<T, N>(op.grad_output, index);
    if (op.input) {
      const Floats<N> input = load_vector<T, N>(op.input, index);
      const float mean = op.mean ? op.mean[row] : 0;
      const float inverse_deviation = op.inverse_deviation[row];
#pragma unroll
      for (int i = 0; i < N; ++i) terms[i] *= (input[i] - mean) * inverse_deviation;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) totals[i] += terms[i];
  }

  __shared__ float warp_totals[kMaxThreads / kWarpSize][kSummedColumns];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
  for (int i = 0; i < N; ++i) {
#pragma unroll
    for (int distance = kWarpSize / 2; distance >= kLanes; distance /= 2) {
      totals[i] += __shfl_xor_sync(0xFFFFFFFF, totals[i], distance);
    }
    if (thread_index() % kWarpSize < kLanes) warp_totals[thread_index() / kWarpSize][own + i] = totals[i];
  }
  __syncthreads();
  if (thread_index() >= kSummedColumns || first + thread_index() >= op.width) return;
  float total = 0;
  for (int warp = 0; warp < block_threads() / kWarpSize; ++warp) total += warp_totals[warp][thread_index()];
  op.sum[first + thread_index()] += total;
}

}  // namespace

void run(const ColumnSum& op, Stream stream) {
  with_vectors(op.dtype, {op.grad_output, op.input}, {op.width}, [&]<class T, int N> {
    launch(column_sum_kernel<T, N>, op, divide_up(op.width, kSummedColumns),
           threads_for(op.rows * kSummedColumns / N), stream);
  });
}

}  // namespace ringtune::cuda
