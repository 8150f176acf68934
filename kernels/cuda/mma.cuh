#pragma once

#include <cstring>
#include <type_traits>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vectors.cuh"

// A warp's product of a 16 x 8 and an 8 x 8 matrix, in the layout of PTX's mma.m16n8k8. A warp is eight
// quads. The lane at place p of quad q holds
//   of the left matrix   columns 2 p and 2 p + 1, of row q (`upper`) and of row q + 8 (`lower`)
//   of the right matrix  rows 2 p and 2 p + 1 of column q
//   of the sums          columns 2 p and 2 p + 1 of row q, and then of row q + 8
namespace ringtune::cuda {

inline constexpr int kQuadLanes = 4;
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaSide = 8;

__device__ __forceinline__ int quad_index() { return thread_index() % kWarpSize / kQuadLanes; }
__device__ __forceinline__ int place_in_quad() { return thread_index() % kQuadLanes; }

template <class T>
using Pair = Vector<T, 2>;

template <class T>
__device__ __forceinline__ auto bits_of(const Pair<T>& pair) {
  std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t> bits = 0;
  memcpy(&bits, &pair, sizeof(bits));
  return bits;
}

template <class T>
__device__ __forceinline__ Floats<2> from_lane(const Pair<T>& own, int quad, int place) {
  const auto bits = __shfl_sync(0xFFFFFFFF, bits_of(own), quad * kQuadLanes + place);
  Pair<T> pair;
  memcpy(static_cast<void*>(&pair), &bits, sizeof(bits));
  return {widen(pair[0]), widen(pair[1])};
}

// sums += left * right. This form is for float32, and for the types that a card's tensor cores lack.
template <class T>
__device__ __forceinline__ void multiply_add(Floats<4>& sums, Pair<T> upper, Pair<T> lower, Pair<T> right) {
#pragma unroll 1
  for (int place = 0; place < kQuadLanes; ++place) {
    const Floats<2> high = from_lane(upper, quad_index(), place);
    const Floats<2> low = from_lane(lower, quad_index(), place);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Floats<2> column = from_lane(right, 2 * place_in_quad() + i, place);
      sums[i] += high[0] * column[0] + high[1] * column[1];
      sums[2 + i] += low[0] * column[0] + low[1] * column[1];
    }
  }
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 750
template <>
__device__ __forceinline__ void multiply_add(Floats<4>& sums, Pair<__half> upper, Pair<__half> lower,
                                             Pair<__half> right) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(bits_of(upper)), "r"(bits_of(lower)), "r"(bits_of(right)));
}
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
template <>
__device__ __forceinline__ void multiply_add(Floats<4>& sums, Pair<__nv_bfloat16> upper,
                                             Pair<__nv_bfloat16> lower, Pair<__nv_bfloat16> right) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(bits_of(upper)), "r"(bits_of(lower)), "r"(bits_of(right)));
}
#endif

}  // namespace ringtune::cuda
