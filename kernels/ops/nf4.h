#pragma once

#include <array>

#include "kernels/ops/dtype.h"

// 4-bit NormalFloat as bitsandbytes stores it. Blocks run over the flattened matrix, and each has a scale,
// its largest magnitude. A byte holds two codes, the first in its high half. Double quantisation stores the
// scales themselves in 8 bits, in groups.
namespace ringtune {

inline constexpr int kNf4BlockSize = 64;
inline constexpr int kNf4GroupSize = 256;
inline constexpr int kNf4Levels = 16;
inline constexpr int kScaleLevels = 256;

// The values that the codes stand for, ascending. Ops take a copy of this table on their own device.
struct Nf4Tables {
  std::array<float, kNf4Levels> levels;
  std::array<float, kScaleLevels> scale_levels;
};
const Nf4Tables& nf4_tables();

struct Nf4Quantize {
  static constexpr const char* kName = "nf4_quantize";
  DType dtype;
  const void* input;  // [count]
  const float* levels;
  uint8_t* codes;  // [ceil(count / 2)]
  float* scales;   // [blocks]
  int64_t count;
};

struct Nf4QuantizeScales {
  static constexpr const char* kName = "nf4_quantize_scales";
  const float* scales;  // [blocks]
  const float* scale_levels;
  uint8_t* scale_codes;  // [blocks]
  float* group_scales;   // [groups]
  int64_t blocks;
  float offset;  // the mean of the scales
};

// A matrix's scales: exact ones, or when `exact` is null, the output of Nf4QuantizeScales.
struct Nf4Scales {
  const float* exact;
  const uint8_t* codes;
  const float* group_scales;
  const float* levels;
  float offset;

  RINGTUNE_HOST_DEVICE float of_block(int64_t block) const {
    return exact ? exact[block] : levels[codes[block]] * group_scales[block / kNf4GroupSize] + offset;
  }
};

struct Nf4Expand {
  static constexpr const char* kName = "nf4_expand";
  DType dtype;
  const uint8_t* codes;
  const float* levels;
  Nf4Scales scales;
  void* output;  // [count]
  int64_t count;
};

// Values are multiplied by this rather than divided by their scale; the two round differently.
RINGTUNE_HOST_DEVICE float reciprocal_of_scale(float scale) { return 1 / (scale > 1e-38F ? scale : 1e-38F); }

// The index of the nearest of a power of two of ascending levels. Ties go down.
RINGTUNE_HOST_DEVICE int nearest_level(const float* levels, int count, float value) {
  int index = 0;
  for (int step = count / 2; step > 0; step /= 2) {
    if (value > (levels[index + step - 1] + levels[index + step]) / 2) index += step;
  }
  return index;
}

}  // namespace ringtune
