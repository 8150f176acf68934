#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): kernels call expf and the like without std::

#include <bit>
#include <cstring>

#include "tests/stand_in/execution.h"

// As much of CUDA as the kernels use, for the host compiler. What is missing here does not compile.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
// The tag becomes part of the variable's symbol, which is how it is found and spoilt between blocks.
#define __shared__ static __attribute__((used, abi_tag("shared")))

struct CUstream_st;

// The namespace keeps these symbols apart from the real runtime's, which LibTorch may load as well.
inline namespace stand_in_cuda {

struct dim3 : ringtune::stand_in::Triple {
  // NOLINTNEXTLINE(misc-explicit-constructor): CUDA's converts too
  dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) : Triple{width, height, depth} {}
};

inline const auto& threadIdx = ringtune::stand_in::position.thread;
inline const auto& blockIdx = ringtune::stand_in::position.block;
inline const auto& blockDim = ringtune::stand_in::position.block_size;
inline const auto& gridDim = ringtune::stand_in::position.grid_size;

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };

inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : "invalid configuration argument";
}

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  CUstream_st* stream;
};

// Returns when the kernel has finished, whatever the stream.
template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters are limited to 4 KiB");
  if (!ringtune::stand_in::is_within_limits(config->gridDim, config->blockDim)) {
    return cudaErrorInvalidConfiguration;
  }
  ringtune::stand_in::run_grid(reinterpret_cast<const void*>(kernel), config->gridDim, config->blockDim,
                               [&] { kernel(arguments...); });
  return cudaSuccess;
}

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  ringtune::stand_in::wait_for_block({file, line});
}

template <class Value>
Value __shfl_sync(unsigned mask, Value value, unsigned source_lane) {
  uint64_t bits = 0;
  static_assert(sizeof(value) <= sizeof(bits));
  std::memcpy(&bits, &value, sizeof(value));
  bits = ringtune::stand_in::exchange_in_warp(mask, bits, source_lane % ringtune::stand_in::kLanes);
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

template <class Value>
Value __shfl_xor_sync(unsigned mask, Value value, unsigned lane_bits) {
  return __shfl_sync(mask, value, ringtune::stand_in::position.lane ^ lane_bits);
}

template <class Value>
Value __shfl_down_sync(unsigned mask, Value value, unsigned distance) {
  const unsigned lane = ringtune::stand_in::position.lane;
  return __shfl_sync(mask, value, lane + distance < ringtune::stand_in::kLanes ? lane + distance : lane);
}

// Threads change places only at barriers and shuffles, so nothing comes between the read and the write.
template <class Value>
Value atomicAdd(Value* place, Value addend) {
  const Value previous = *place;
  *place = previous + addend;
  return previous;
}

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }

// A product that is rounded before it is used, and so never part of a fused multiply-add.
inline float __fmul_rn(float left, float right) {
  const volatile float product = left * right;
  return product;
}

}  // namespace stand_in_cuda

// A macro, because newer C libraries declare a function of this name.
#define rsqrtf(value) (1 / sqrtf(value))

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
