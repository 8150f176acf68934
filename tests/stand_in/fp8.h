#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

// FP8 with four bits of exponent and three of mantissa. It has no infinity, and all seven bits set is NaN.
namespace ringtune::stand_in {

inline float widened_e4m3(uint8_t code) {
  const int exponent = code / 8 % 16;
  const int steps = code % 8 + (exponent > 0 ? 8 : 0);
  const float size =
      code % 0x80 == 0x7F ? NAN : std::ldexp(static_cast<float>(steps), std::max(exponent, 1) - 10);
  return code >= 0x80 ? -size : size;
}

// Ties go to even, and what is too large becomes the largest.
inline uint8_t nearest_e4m3(float value) {
  if (std::isnan(value)) return 0x7F;
  const float size = std::min(std::abs(value), 448.0F);
  const int exponent = std::max(std::ilogb(size), -6);
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, 3 - exponent)));
  return static_cast<uint8_t>((std::signbit(value) ? 0x80 : 0) + 8 * (exponent + 6) + steps);
}

}  // namespace ringtune::stand_in
