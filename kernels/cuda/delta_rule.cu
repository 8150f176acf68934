#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"
#include "kernels/ops/delta_rule_stages.h"

namespace ringtune::cuda {
namespace {

using delta::Tile;

// A product is taken in pieces of kRows x kColumns sums, of which each thread holds kSide x kSide.
constexpr int kSide = 4;
constexpr int kRows = DeltaRule::kChunk;
constexpr int kColumns = DeltaRule::kSlice;
constexpr int kDepth = 32;
constexpr int kTeamThreads = kRows * kColumns / (kSide * kSide);

// kDepth lines of kWidth values. The spare vector spreads a column over the banks.
template <int kWidth>
using Staged = Vector<Vector<Floats<kSide>, kWidth / kSide + 1>, kDepth>;

// Copies a piece of `from`, with zeros beyond its edges. Neighbouring threads read neighbouring values.
template <int kWidth>
__device__ __forceinline__ void stage(Staged<kWidth>& into, Tile from, int first_term, int start) {
#pragma unroll 8
  for (int index = thread_index(); index < kDepth * kWidth; index += kTeamThreads) {
    const int row = from.column_stride == 1 ? index / kWidth : index % kDepth;
    const int column = from.column_stride == 1 ? index % kWidth : index / kDepth;
    const bool is_inside = first_term + row < from.rows && start + column < from.columns;
    into[row][column / kSide][column % kSide] = is_inside ? from(first_term + row, start + column) : 0;
  }
}

using Sums = Vector<Floats<kSide>, kSide>;

__device__ __forceinline__ int row_group() { return thread_index() / (kColumns / kSide); }
__device__ __forceinline__ int column_group() { return thread_index() % (kColumns / kSide); }

__device__ __forceinline__ Sums sums_of_piece(Tile left, Tile right, int first_row, int first_column) {
  __shared__ Staged<kRows> lefts;
  __shared__ Staged<kColumns> rights;
  Sums sums{};
  for (int first = 0; first < right.rows; first += kDepth) {
    stage<kRows>(lefts, left.transposed(), first, first_row);
    stage<kColumns>(rights, right, first, first_column);
    __syncthreads();
#pragma unroll 8
    for (int term = 0; term < kDepth; ++term) {
      const Floats<kSide> of_rows = lefts[term][row_group()];
      const Floats<kSide> of_columns = rights[term][column_group()];
#pragma unroll
      for (int i = 0; i < kSide * kSide; ++i)
        sums[i / kSide][i % kSide] += of_rows[i / kSide] * of_columns[i % kSide];
    }
    __syncthreads();
  }
  return sums;
}

// The matrices lie in global memory, where a barrier also makes a block's writes visible to it.
struct BlockTeam {
  DType dtype;

  // The stages take about twenty products, and a copy for each would be most of the program's GPU code.
  __device__ __attribute__((noinline)) static void multiply(Tile result, Tile left, Tile right, bool adds) {
    for (int first_row = 0; first_row < result.rows; first_row += kRows) {
      for (int first_column = 0; first_column < result.columns; first_column += kColumns) {
        const Sums sums = sums_of_piece(left, right, first_row, first_column);
#pragma unroll
        for (int i = 0; i < kSide * kSide; ++i) {
          const int row = first_row + row_group() * kSide + i / kSide;
          const int column = first_column + column_group() * kSide + i % kSide;
          if (row < result.rows && column < result.columns)
            result(row, column) = (adds ? result(row, column) : 0) + sums[i / kSide][i % kSide];
        }
      }
    }
    __syncthreads();
  }
  template <class Body>
  __device__ __forceinline__ static void each(Tile tile, const Body& body) {
    for (int index = thread_index(); index < tile.rows * tile.columns; index += kTeamThreads)
      body(index / tile.columns, index % tile.columns);
    __syncthreads();
  }
  // A warp for each row.
  template <class Term, class Take>
  __device__ __forceinline__ static void sum_rows(Tile tile, const Term& term, const Take& take) {
    const int lane = thread_index() % kWarpSize;
    for (int row = thread_index() / kWarpSize; row < tile.rows; row += kTeamThreads / kWarpSize) {
      float sum = 0;
      for (int column = lane; column < tile.columns; column += kWarpSize) sum += term(row, column);
      sum = reduce_warp(sum, Plus());
      if (lane == 0) take(row, sum);
    }
    __syncthreads();
  }
  __device__ __forceinline__ static float exp(float x) { return expf(x); }
  __device__ __forceinline__ float read(const void* array, int64_t index) const {
    if (dtype == DType::kFloat32) return static_cast<const float*>(array)[index];
    return dtype == DType::kBfloat16 ? widen(static_cast<const __nv_bfloat16*>(array)[index])
                                     : widen(static_cast<const __half*>(array)[index]);
  }
  __device__ __forceinline__ void write(void* array, int64_t index, float value) const {
    if (dtype == DType::kFloat32) store(static_cast<float*>(array)[index], value);
    if (dtype == DType::kBfloat16) store(static_cast<__nv_bfloat16*>(array)[index], value);
    if (dtype == DType::kFloat16) store(static_cast<__half*>(array)[index], value);
  }
};

template <DeltaRule::Stage kStage>
__global__ void __launch_bounds__(kTeamThreads, 1) delta_rule_kernel(DeltaRule op) {
  delta::run_task<kStage>(BlockTeam{op.dtype}, op, block_index());
}

}  // namespace

void run(const DeltaRule& op, Stream stream) {
  delta::with_stage(op.stage, [&]<DeltaRule::Stage kStage> {
    launch(delta_rule_kernel<kStage>, op, op.tasks(), kTeamThreads, stream);
  });
}

}  // namespace ringtune::cuda
