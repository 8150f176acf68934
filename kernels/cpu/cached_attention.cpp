#include <cmath>
#include <limits>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

// The softmax is taken a chunk of slots at a time. What is summed so far shrinks when a larger score appears.
template <class T>
void attend(const CachedAttention& op, int64_t row, int64_t head) {
  constexpr int64_t kChunk = 64;
  const int64_t size = op.head_size;
  const int64_t key_head = head / (op.heads / op.key_heads);
  const auto cached = [&](const void* cache, int64_t entry) {
    return static_cast<const T*>(cache) + (op.lists[entry] * op.key_heads + key_head) * size;
  };
  const T* query = static_cast<const T*>(op.query) + row * op.query_stride + head * size;

  std::array<float, kLargestCachedHead> mixed{};
  std::array<float, kChunk> odds{};
  float largest = std::numeric_limits<float>::lowest();
  float total = 0;
  const int64_t end = op.offsets[row + 1];
  for (int64_t first = first_visible(op, row); first < end; first += kChunk) {
    const int64_t count = std::min(kChunk, end - first);
    const float previous = largest;
    for (int64_t j = 0; j < count; ++j) {
      const T* key = cached(op.keys, first + j);
      odds[j] = op.score_of(sum(size, [=](int64_t i) { return widen(query[i]) * widen(key[i]); })) +
                op.bias.at(head, first + j + 1 - end);
      largest = std::max(largest, odds[j]);
    }
    for (int64_t j = 0; j < count; ++j) odds[j] = fast_exp(odds[j] - largest);
    const float shrink = fast_exp(previous - largest);
    total = total * shrink + sum(count, [&](int64_t j) { return odds[j]; });
    for (int64_t i = 0; i < size; ++i) mixed[i] *= shrink;
    for (int64_t j = 0; j < count; ++j) {
      const T* value = cached(op.values, first + j);
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) mixed[i] += odds[j] * widen(value[i]);
    }
  }
  T* output = static_cast<T*>(op.output) + (row * op.heads + head) * size;
  for (int64_t i = 0; i < size; ++i) store(output[i], mixed[i] / total);
}

}  // namespace

void run(const CachedAttention& op) {
  check_head_size(op);
  if (op.rows == 0) return;
  const int64_t mean_length = (op.offsets[op.rows] - op.offsets[0]) / op.rows;
  with_type(op.dtype, [&]<class T> {
    // Each thread gets some heads of every row, since rows differ in length and beams share their slots.
    parallel_for(op.heads * op.rows, mean_length * op.head_size,
                 [op](int64_t index) { attend<T>(op, index % op.rows, index / op.rows); });
  });
}

}  // namespace ringtune::cpu
