#pragma once

#include <library_types.h>

#include <cstddef>
#include <cstdint>

#include "tests/simulated_gpu/model/report.h"
#include "tests/stand_in/fp8.h"
#include "tests/stand_in/short_float.h"

// Arrays in the formats that products and sums come in. FP8 is only read.
namespace ringtune::simulated_gpu {

using Bfloat16 = stand_in::ShortFloat<8>;
using Float16 = stand_in::ShortFloat<5>;

inline int64_t bytes_of(cudaDataType type) {
  if (type == CUDA_R_8F_E4M3) return 1;
  if (type != CUDA_R_32F && type != CUDA_R_16BF && type != CUDA_R_16F)
    fault("the data type {} is not simulated", static_cast<int>(type));
  return type == CUDA_R_32F ? 4 : 2;
}

inline float load(const void* array, cudaDataType type, int64_t index) {
  if (type == CUDA_R_8F_E4M3) return stand_in::widened_e4m3(static_cast<const uint8_t*>(array)[index]);
  if (type == CUDA_R_32F) return static_cast<const float*>(array)[index];
  if (type == CUDA_R_16BF) return static_cast<const Bfloat16*>(array)[index].widened();
  return static_cast<const Float16*>(array)[index].widened();
}

inline void store(void* array, cudaDataType type, int64_t index, float value) {
  if (type == CUDA_R_32F) static_cast<float*>(array)[index] = value;
  if (type == CUDA_R_16BF) static_cast<Bfloat16*>(array)[index] = Bfloat16::nearest_to(value);
  if (type == CUDA_R_16F) static_cast<Float16*>(array)[index] = Float16::nearest_to(value);
}

}  // namespace ringtune::simulated_gpu
