#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>

#include "kernels/ops/dtype.h"

// Conversions and functions without branches or calls, so that loops over them vectorise.
namespace ringtune::cpu {

struct Bfloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

inline float widen(float value) { return value; }
inline float widen(Bfloat16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }
inline float widen(Float16 value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t rest = (value.bits & 0x7FFFU) << 13;
  const auto finite = std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F);  // moves the bias
  return std::bit_cast<float>(sign | (rest >= 0x0F800000 ? rest | 0x7F800000 : finite));
}

// Both 16-bit stores round to nearest, ties to even.
inline void store(float& place, float value) { place = value; }
inline void store(Bfloat16& place, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  place.bits = static_cast<uint16_t>((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC0 : rounded);
}
inline void store(Float16& place, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  // Adding 0.5 makes the float32 adder round at the position of float16's smallest subnormal.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000;
  const uint32_t normal = (magnitude - 0x38000000 + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  uint32_t result = magnitude < 0x38800000 ? subnormal : normal;
  result = magnitude >= 0x477FF000 ? 0x7C00 : result;
  result = magnitude > 0x7F800000 ? 0x7E00 : result;
  place.bits = static_cast<uint16_t>(((bits >> 16) & 0x8000) | result);
}

template <class T>
float round_to(float value) {
  T stored;
  store(stored, value);
  return widen(stored);
}

// Calls `body.template operator()<T>()` with the type that stores `dtype`.
template <class Body>
void with_type(DType dtype, const Body& body) {
  if (dtype == DType::kFloat32) body.template operator()<float>();
  if (dtype == DType::kBfloat16) body.template operator()<Bfloat16>();
  if (dtype == DType::kFloat16) body.template operator()<Float16>();
}

// e^x to about one unit in the last place. Zero below e^-80, which keeps slow subnormals out of later
// products, and capped at e^88.
inline float fast_exp(float x) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  const float capped = x > 88 ? 88 : x;
  const float shifted = capped * std::numbers::log2e_v<float> + kRounder;
  const float twos = shifted - kRounder;
  // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, of which the first multiplies exactly
  const float rest = capped - twos * 0x1.62E4p-1F - twos * 0x1.7F7D1Cp-20F;
  float series = 1.0F / 5040;
  series = series * rest + 1.0F / 720;
  series = series * rest + 1.0F / 120;
  series = series * rest + 1.0F / 24;
  series = series * rest + 1.0F / 6;
  series = series * rest + 0.5F;
  series = series * rest + 1;
  series = series * rest + 1;
  const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < -80 ? 0 : series * power;
}

// Near 0, where the exponential would cancel, a series takes its place.
inline float fast_tanh(float x) {
  const float square = x * x;
  const float series =
      x *
      (1 + square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835)))));
  return square < 0.0625F ? series : 1 - 2 / (1 + fast_exp(2 * x));
}

// Folds term(0) ... term(count - 1) in fixed lanes, so that the result does not depend on the vector width.
template <class Value, class Term, class Combine>
Value fold(int64_t count, Value identity, const Term& term, const Combine& combine) {
  constexpr int kLanes = 32;
  std::array<Value, kLanes> lanes;
  lanes.fill(identity);
  int64_t start = 0;
  for (; start + kLanes <= count; start += kLanes) {
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = combine(lanes[lane], term(start + lane));
  }
  for (int lane = 0; start + lane < count; ++lane) lanes[lane] = combine(lanes[lane], term(start + lane));
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + half]);
  }
  return lanes[0];
}

template <class Term>
auto sum(int64_t count, const Term& term) {
  using Value = decltype(term(0));
  return fold(count, Value{0}, term, [](Value left, Value right) { return left + right; });
}

// The largest of `least` and the terms. A term that is NaN is passed over.
template <class Term>
float maximum(int64_t count, float least, const Term& term) {
  return fold(count, least, term, [](float left, float right) { return left < right ? right : left; });
}

}  // namespace ringtune::cpu
