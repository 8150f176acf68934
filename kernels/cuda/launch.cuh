#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "kernels/ops/ops.h"

namespace ringtune::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kMaxThreads = 512;
// For kernels that cover a flat array.
inline constexpr int kFlatThreads = 256;

// Whole warps, enough for one thread per item where a block can hold them.
inline int threads_for(int64_t items) {
  return static_cast<int>(
      std::clamp<int64_t>(divide_up(items, kWarpSize) * kWarpSize, kWarpSize, kMaxThreads));
}

// Every kernel starts here, and takes its op by value.
template <class Operands>
void launch(void (*kernel)(Operands), const Operands& op, int64_t blocks, int threads, Stream stream) {
  if (blocks == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.stream = stream;
  const cudaError_t status =
      blocks <= INT32_MAX ? cudaLaunchKernelEx(&config, kernel, op) : cudaErrorInvalidConfiguration;
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("the CUDA kernel ") + Operands::kName +
                             " did not start: " + cudaGetErrorString(status));
  }
}

// The block's number, wide enough to multiply by a row's length.
__device__ __forceinline__ int64_t block_index() { return blockIdx.x; }
__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int block_threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int64_t flat_index() { return block_index() * block_threads() + thread_index(); }

// A thread's columns in a row that the block walks N elements per thread at a time.
template <int N, class Body>
__device__ __forceinline__ void for_own_columns(int64_t width, const Body& body) {
  for (int64_t column = int64_t{thread_index()} * N; column < width; column += int64_t{block_threads()} * N) {
    body(column);
  }
}

}  // namespace ringtune::cuda
