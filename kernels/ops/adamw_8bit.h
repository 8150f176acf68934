#pragma once

#include <array>

#include "kernels/ops/adamw.h"
#include "kernels/ops/nf4.h"

// AdamW with its moments stored as bitsandbytes stores them. Each block has a scale, its largest magnitude,
// and each moment is the code of the level that is nearest to its share of that scale.
namespace ringtune {

inline constexpr int kAdamWBlock = 256;
inline constexpr int kAdamWLevels = 256;
// The code of a first moment of zero. That of a second moment is 0.
inline constexpr int kSignedZeroCode = 127;

// The signed levels of the first moment, then the unsigned ones of the second, each ascending.
const std::array<float, 512>& adamw_levels();

// The parameters move by the new moments before those are rounded. State of zero bytes means moments of zero.
// Blocks are independent, so ranges that start on a block may be updated by separate calls.
struct AdamW8Bit {
  static constexpr const char* kName = "adamw_8bit";
  AdamW common;          // its two moment pointers are unused
  uint8_t* first_codes;  // [count], as is the next
  uint8_t* second_codes;
  float* first_scales;  // [ceil(count / kAdamWBlock)], as is the next
  float* second_scales;
  const float* levels;  // a copy of adamw_levels() on the op's device
};

// Counts from zero to the positive level nearest to `magnitude`, without a search. The levels between 0 and 1
// are the middles of equal intervals: `kLowest` of them in 1e-7 ... 1e-6, and twice as many in each further
// decade. NaN counts as 1.
template <int kLowest>
RINGTUNE_HOST_DEVICE int nearest_positive_level(float magnitude) {
  constexpr int kOne = 128 * kLowest;
  // Number the intervals from kLowest, so that each decade starts on a power of two. The position among them
  // follows one line per decade, each flatter than the last, so it is the least of those lines. In ninths,
  // their coefficients are exact.
  float ninths = 9 * 128;
  float slope = 1e7F;
  float intercept = 8;
  for (int decade = 0; decade < 7; ++decade) {
    const float line = magnitude * slope + intercept;
    ninths = line < ninths ? line : ninths;
    slope /= 5;
    intercept *= 2;
  }
  const float position = ninths * (kLowest / 9.0F);
  const auto interval = static_cast<unsigned>(static_cast<int>(position));
  // The first fifth of a decade's first interval is nearer to the last level of the decade below.
  int nearest = static_cast<int>(position - ((interval & (interval - 1)) == 0 ? 0.2F : 0));
  nearest = position > kOne - 0.25F ? kOne : nearest;
  return (nearest < kLowest ? kLowest : nearest) - kLowest + 1;
}

RINGTUNE_HOST_DEVICE int first_moment_code(float share) {
  constexpr float kSmallestLevel = 5.5e-7F;
  const int steps = fabsf(share) <= kSmallestLevel / 2 ? 0 : nearest_positive_level<1>(fabsf(share));
  const int below_zero = steps < kSignedZeroCode ? steps : kSignedZeroCode;  // -1 is not a level
  return kSignedZeroCode + (share < 0 ? -below_zero : steps);
}

// Only zero is stored as zero. A second moment that was rounded away would leave the first to be divided by
// the next gradient alone, and such a step can be thousands of times the learning rate.
RINGTUNE_HOST_DEVICE int second_moment_code(float share) {
  return share == 0 ? 0 : nearest_positive_level<2>(share);
}

}  // namespace ringtune
