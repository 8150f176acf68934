#pragma once

#include "kernels/cuda/launch.cuh"

// Reductions in a fixed order. Every thread must take part, and every thread gets the result.
namespace ringtune::cuda {

struct Plus {
  template <class Value>
  __device__ __forceinline__ Value operator()(Value left, Value right) const {
    return left + right;
  }
};

struct Larger {
  __device__ __forceinline__ float operator()(float left, float right) const { return fmaxf(left, right); }
  template <class Value>
  __device__ __forceinline__ Value operator()(Value left, Value right) const {
    return left < right ? right : left;
  }
};

// Over each run of `lanes`, which is a power of two.
template <class Value, class Combine>
__device__ __forceinline__ Value reduce_warp(Value value, Combine combine, int lanes = kWarpSize) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  }
  return value;
}

template <class Value, class Combine>
__device__ __forceinline__ Value reduce_block(Value value, Combine combine) {
  __shared__ Value warp_results[kMaxThreads / kWarpSize];  // NOLINT(modernize-avoid-c-arrays)
  value = reduce_warp(value, combine);
  if (thread_index() % kWarpSize == 0) warp_results[thread_index() / kWarpSize] = value;
  __syncthreads();
  value = warp_results[0];
  for (int warp = 1; warp < block_threads() / kWarpSize; ++warp) value = combine(value, warp_results[warp]);
  __syncthreads();  // the next reduction reuses the array
  return value;
}

}  // namespace ringtune::cuda
