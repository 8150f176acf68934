#pragma once

#include <cstdint>

// Marks a formula that the CPU and the CUDA implementation of an op share.
#ifdef __CUDACC__
#define RINGTUNE_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define RINGTUNE_HOST_DEVICE inline
#endif

namespace ringtune {

// How an op's `void*` operands are stored. The arithmetic is always float32.
enum class DType { kFloat32, kBfloat16, kFloat16 };

constexpr int64_t size_of(DType dtype) { return dtype == DType::kFloat32 ? 4 : 2; }

constexpr const char* name_of(DType dtype) {
  if (dtype == DType::kFloat32) return "float32";
  return dtype == DType::kBfloat16 ? "bfloat16" : "float16";
}

RINGTUNE_HOST_DEVICE constexpr int64_t divide_up(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

// cuBLAS's fast kernels want each row of a 16-bit matrix to be whole vectors of 16 bytes.
inline constexpr int64_t kProductAlignment = 8;

constexpr int64_t aligned_for_products(int64_t size) {
  return divide_up(size, kProductAlignment) * kProductAlignment;
}

}  // namespace ringtune
