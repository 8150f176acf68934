#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

// A short array takes fewer blocks, since the others would only add zeros.
RINGTUNE_HOST_DEVICE int64_t used_parts(const L2Norm& op) {
  const int64_t blocks = divide_up(op.count, kFlatThreads);
  return blocks < kL2NormParts ? blocks : kL2NormParts;
}

template <int N>
__global__ void __launch_bounds__(kFlatThreads) l2_norm_parts_kernel(L2Norm op) {
  double squares = 0;
  for (int64_t first = flat_index() * N; first < op.count;
       first += int64_t{kL2NormParts} * kFlatThreads * N) {
    const Floats<N> values = load_vector<float, N>(op.values, first);
#pragma unroll
    for (int i = 0; i < N; ++i) squares += static_cast<double>(values[i]) * values[i];
  }
  squares = reduce_block(squares, Plus{});
  if (thread_index() == 0) op.part_sums[block_index()] = squares;
}

__global__ void __launch_bounds__(kFlatThreads) l2_norm_total_kernel(L2Norm op) {
  double squares = 0;
  for_own_columns<1>(used_parts(op), [&](int64_t part) { squares += op.part_sums[part]; });
  squares = reduce_block(squares, Plus{});
  if (thread_index() == 0) *op.norm = static_cast<float>(sqrt(squares));
}

}  // namespace

void run(const L2Norm& op, Stream stream) {
  auto* kernel = fits_vectors(DType::kFloat32, {op.values}, {op.count}) ? l2_norm_parts_kernel<4>
                                                                        : l2_norm_parts_kernel<1>;
  launch(kernel, op, used_parts(op), kFlatThreads, stream);
  launch(l2_norm_total_kernel, op, 1, kFlatThreads, stream);
}

}  // namespace ringtune::cuda
