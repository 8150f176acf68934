#include <algorithm>
#include <cmath>

#include "kernels/ops/adamw_8bit.h"
#include "kernels/ops/nf4.h"

namespace ringtune {
namespace {

// Point `index` of 0.1 ... 1, rounded as torch.linspace rounds it, so that the levels are bitsandbytes' bit
// for bit.
float boundary(int index, int intervals) {
  const float step = (1 - 0.1F) / static_cast<float>(intervals);
  return index < (intervals + 1) / 2 ? std::fma(step, static_cast<float>(index), 0.1F)
                                     : std::fma(step, static_cast<float>(index - intervals), 1.0F);
}

// The "dynamic" 8-bit code: 0, 1, and for each of seven decades the midpoints of ever more intervals.
// Without negative levels there is room for twice as many.
std::array<float, kScaleLevels> dynamic_levels(bool is_signed) {
  std::array<float, kScaleLevels> levels{0, 1};
  size_t next = 2;
  for (int decade = 0; decade < 7; ++decade) {
    const int intervals = 1 << static_cast<unsigned>(is_signed ? decade : decade + 1);
    for (int interval = 0; interval < intervals; ++interval) {
      const float midpoint = (boundary(interval, intervals) + boundary(interval + 1, intervals)) / 2;
      const float level = midpoint * static_cast<float>(std::pow(10.0, decade - 6));
      levels[next++] = level;
      if (is_signed) levels[next++] = -level;
    }
  }
  std::ranges::sort(levels);
  return levels;
}

}  // namespace

const Nf4Tables& nf4_tables() {
  static const Nf4Tables tables{
      {-1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F, -0.28444138169288635F,
       -0.18477343022823334F, -0.09105003625154495F, 0.0F, 0.07958029955625534F, 0.16093020141124725F,
       0.24611230194568634F, 0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,
       0.7229568362236023F, 1.0F},
      dynamic_levels(true)};
  return tables;
}

const std::array<float, 512>& adamw_levels() {
  static const auto levels = [] {
    std::array<float, 512> both{};
    std::ranges::copy(dynamic_levels(true), both.begin());
    std::ranges::copy(dynamic_levels(false), both.begin() + kAdamWLevels);
    return both;
  }();
  return levels;
}

}  // namespace ringtune
