#include <cmath>
#include <cstring>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

namespace {

// Expansion decodes this many values before it scales any: a vector load stalls on recent narrow stores.
constexpr int64_t kChunk = int64_t{16} * kNf4BlockSize;

template <size_t Count>
float largest_magnitude(const std::array<float, Count>& values) {
  return maximum(Count, 0.0F, [&](int64_t i) { return std::abs(values[i]); });
}

// Counting the boundaries below a value finds its nearest level, and unlike a search it vectorises.
template <size_t Count>
std::array<int32_t, Count> nearest_levels(const std::array<float, Count>& values, float scale,
                                          const float* levels, int level_count) {
  const float reciprocal = reciprocal_of_scale(scale);
  std::array<int32_t, Count> codes{};
  for (int level = 1; level < level_count; ++level) {
    const float boundary = (levels[level - 1] + levels[level]) / 2;
#pragma omp simd
    for (size_t i = 0; i < Count; ++i) codes[i] += values[i] * reciprocal > boundary ? 1 : 0;
  }
  return codes;
}

}  // namespace

void run(const Nf4Quantize& op) {
  with_type(op.dtype, [&]<class T> {
    parallel_for(divide_up(op.count, kNf4BlockSize), kNf4BlockSize, [op](int64_t block) {
      const int64_t start = block * kNf4BlockSize;
      const int64_t count = std::min<int64_t>(kNf4BlockSize, op.count - start);
      const T* input = static_cast<const T*>(op.input) + start;
      std::array<float, kNf4BlockSize> values{};
      for (int64_t i = 0; i < count; ++i) values[i] = widen(input[i]);
      op.scales[block] = largest_magnitude(values);
      const auto codes = nearest_levels(values, op.scales[block], op.levels, kNf4Levels);
      uint8_t* bytes = op.codes + start / 2;
      for (int64_t i = 0; i < divide_up(count, 2); ++i) {
        bytes[i] = static_cast<uint8_t>(codes[2 * i] * 16 + codes[2 * i + 1]);
      }
    });
  });
}

void run(const Nf4QuantizeScales& op) {
  parallel_for(divide_up(op.blocks, kNf4GroupSize), kNf4GroupSize, [op](int64_t group) {
    const int64_t start = group * kNf4GroupSize;
    const int64_t count = std::min<int64_t>(kNf4GroupSize, op.blocks - start);
    std::array<float, kNf4GroupSize> centred{};
    for (int64_t i = 0; i < count; ++i) centred[i] = op.scales[start + i] - op.offset;
    op.group_scales[group] = largest_magnitude(centred);
    const auto codes = nearest_levels(centred, op.group_scales[group], op.scale_levels, kScaleLevels);
    std::copy_n(codes.begin(), count, op.scale_codes + start);
  });
}

void run(const Nf4Expand& op) {
  // One 8-byte look-up decodes both halves of a byte.
  std::array<std::array<float, 2>, 256> pairs{};
  for (unsigned byte = 0; byte < 256; ++byte) pairs[byte] = {op.levels[byte >> 4], op.levels[byte & 15]};

  with_type(op.dtype, [&]<class T> {
    parallel_for(divide_up(op.count, kChunk), kChunk, [op, &pairs](int64_t chunk) {
      const int64_t start = chunk * kChunk;
      const int64_t count = std::min(kChunk, op.count - start);
      const uint8_t* bytes = op.codes + start / 2;
      T* output = static_cast<T*>(op.output) + start;
      alignas(64) std::array<float, kChunk> values;
      const int64_t byte_count = divide_up(count, 2);
#pragma GCC unroll 8
      for (int64_t i = 0; i < byte_count; ++i) {
        std::memcpy(&values[2 * i], pairs[bytes[i]].data(), sizeof(pairs[0]));
      }
      const auto scale_block = [&](int64_t first, int64_t length) {
        const float scale = op.scales.of_block((start + first) / kNf4BlockSize);
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) store(output[first + i], values[first + i] * scale);
      };
      // A constant length unrolls.
      int64_t first = 0;
      for (; first + kNf4BlockSize <= count; first += kNf4BlockSize) scale_block(first, kNf4BlockSize);
      if (first < count) scale_block(first, count - first);
    });
  });
}

}  // namespace ringtune::cpu
