#pragma once

#include <cuda_runtime.h>

#include "tests/stand_in/fp8.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's
inline namespace stand_in_cuda {

enum __nv_saturation_t { __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3 };

inline uint8_t __nv_cvt_float_to_fp8(float value, __nv_saturation_t /*saturation*/,
                                     __nv_fp8_interpretation_t /*format*/) {
  return ringtune::stand_in::nearest_e4m3(value);
}

}  // namespace stand_in_cuda
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
