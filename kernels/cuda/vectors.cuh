#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <initializer_list>

#include "kernels/ops/dtype.h"

// Kernels move 16 bytes per thread where their operands are aligned for it, and single elements otherwise.
namespace ringtune::cuda {

inline constexpr int kVectorBytes = 16;

__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ __forceinline__ float widen(__half value) { return __half2float(value); }

__device__ __forceinline__ void store(float& place, float value) { place = value; }
__device__ __forceinline__ void store(__nv_bfloat16& place, float value) {
  place = __float2bfloat16_rn(value);
}
__device__ __forceinline__ void store(__half& place, float value) { place = __float2half_rn(value); }

template <class T>
__device__ __forceinline__ float round_to(float value) {
  T stored;
  store(stored, value);
  return widen(stored);
}

template <class T, int N>
struct alignas(sizeof(T) * N < kVectorBytes ? sizeof(T) * N : kVectorBytes) Vector {
  T elements[N];  // NOLINT(modernize-avoid-c-arrays): std::array's members are not device functions

  __device__ __forceinline__ T& operator[](int i) { return elements[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return elements[i]; }
};

template <int N>
using Floats = Vector<float, N>;

// Elements `index` to `index + N` of an array of T.
template <class T, int N>
__device__ __forceinline__ Floats<N> load_vector(const void* array, int64_t index) {
  const Vector<T, N> stored = *reinterpret_cast<const Vector<T, N>*>(static_cast<const T*>(array) + index);
  Floats<N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = widen(stored[i]);
  return values;
}

template <class T, int N>
__device__ __forceinline__ void store_vector(void* array, int64_t index, const Floats<N>& values) {
  Vector<T, N> stored;
#pragma unroll
  for (int i = 0; i < N; ++i) store(stored[i], values[i]);
  *reinterpret_cast<Vector<T, N>*>(static_cast<T*>(array) + index) = stored;
}

template <class Body>
void with_type(DType dtype, const Body& body) {
  if (dtype == DType::kFloat32) body.template operator()<float>();
  if (dtype == DType::kBfloat16) body.template operator()<__nv_bfloat16>();
  if (dtype == DType::kFloat16) body.template operator()<__half>();
}

// Whether every array starts on a vector, and every length is made of whole ones.
inline bool fits_vectors(DType dtype, std::initializer_list<const void*> arrays,
                         std::initializer_list<int64_t> lengths) {
  const auto starts_on_vector = [](const void* array) {
    return reinterpret_cast<uintptr_t>(array) % kVectorBytes == 0;
  };
  const auto is_whole_vectors = [&](int64_t length) { return length * size_of(dtype) % kVectorBytes == 0; };
  return std::ranges::all_of(arrays, starts_on_vector) && std::ranges::all_of(lengths, is_whole_vectors);
}

// Calls `body.template operator()<T, N>()` with the type that stores `dtype` and the elements per thread.
template <class Body>
void with_vectors(DType dtype, std::initializer_list<const void*> arrays,
                  std::initializer_list<int64_t> lengths, const Body& body) {
  const bool aligned = fits_vectors(dtype, arrays, lengths);
  with_type(dtype, [&]<class T> {
    if (aligned) {
      body.template operator()<T, kVectorBytes / sizeof(T)>();
    } else {
      body.template operator()<T, 1>();
    }
  });
}

}  // namespace ringtune::cuda
