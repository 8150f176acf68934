#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

constexpr int kWord = FusedAdapters::kMaskBits;
// The backward ops go through the columns in strips, whose sums stay in registers or the nearest cache.
constexpr int kStrip = 4 * kWord;
using Strip = std::array<float, kStrip>;
// So many ranks have their sums in hand at once.
constexpr int kRanks = 32;

// Calls body(i, whether column i survives) for `count` columns, from one that starts a word of the mask.
template <class Body>
void for_each_bit(const uint32_t* mask, int64_t count, const Body& body) {
  for (int64_t first = 0; first < count; first += kWord) {
    const uint32_t word = mask[first / kWord];
    const auto bits = static_cast<uint32_t>(std::min<int64_t>(kWord, count - first));
#pragma omp simd
    for (uint32_t bit = 0; bit < bits; ++bit) body(first + bit, ((word >> bit) & 1U) != 0);
  }
}

template <class T>
void drop(const T* input, const uint32_t* mask, int64_t count, float* dropped) {
  for_each_bit(mask, count, [=](int64_t i, bool survives) {
    const float value = widen(input[i]);
    dropped[i] = survives ? value : 0;
  });
}

void draw_mask(const LoraAForward& op, int adapter, int64_t token) {
  const uint64_t key = derive_key(op.token_keys[token], op.module_keys[adapter]);
  uint32_t* mask = op.adapters.mask_of(adapter, token);
  for (int64_t index = 0; index < op.adapters.mask_words(); ++index) {
    uint32_t word = 0;
#pragma omp simd reduction(| : word)
    for (uint32_t bit = 0; bit < kWord; ++bit)
      word |= (survives_dropout(key, index * kWord + bit, op.adapters.probability) ? 1U : 0U) << bit;
    mask[index] = word;
  }
}

// Calls body(first rank, count) for an adapter's ranks, kRanks at a time.
template <class Body>
void for_rank_groups(const FusedAdapters& adapters, int adapter, const Body& body) {
  const int end = adapters.first_ranks[adapter + 1];
  for (int first = adapters.first_ranks[adapter]; first < end; first += kRanks)
    body(first, std::min(kRanks, end - first));
}

template <class T>
void reduce_token(const LoraAForward& op, int adapter, int64_t token) {
  constexpr int64_t kChunk = 2048;
  const FusedAdapters& adapters = op.adapters;
  const T* input = static_cast<const T*>(op.input) + token * adapters.input_stride;
  T* reduced = static_cast<T*>(op.reduced) + token * adapters.reduced_stride;
  for_rank_groups(adapters, adapter, [&](int first_rank, int ranks) {
    std::array<float, kRanks> sums{};
    for (int64_t first = 0; first < adapters.width; first += kChunk) {
      const int64_t count = std::min(kChunk, adapters.width - first);
      alignas(64) std::array<float, kChunk> dropped;
      drop(input + first, adapters.mask_of(adapter, token) + first / kWord, count, dropped.data());
      for (int rank = 0; rank < ranks; ++rank) {
        const T* a = static_cast<const T*>(op.a) + (first_rank + rank) * adapters.width + first;
        sums[rank] += sum(count, [&](int64_t i) { return dropped[i] * widen(a[i]); });
      }
    }
    for (int rank = 0; rank < ranks; ++rank) store(reduced[first_rank + rank], sums[rank] * adapters.boost());
  });
}

template <class T>
void add_strip_to_grad_a(const LoraAWeightGradient& op, int adapter, int64_t first) {
  const FusedAdapters& adapters = op.adapters;
  const int64_t count = std::min<int64_t>(kStrip, adapters.width - first);
  for_rank_groups(adapters, adapter, [&](int first_rank, int ranks) {
    alignas(64) std::array<Strip, kRanks> sums{};
    alignas(64) Strip dropped{};
    for (int64_t token = 0; token < adapters.tokens; ++token) {
      drop(static_cast<const T*>(op.input) + token * adapters.input_stride + first,
           adapters.mask_of(adapter, token) + first / kWord, count, dropped.data());
      const T* gradient =
          static_cast<const T*>(op.grad_reduced) + token * adapters.reduced_stride + first_rank;
      for (int rank = 0; rank < ranks; ++rank) {
        const float factor = widen(gradient[rank]);
#pragma omp simd
        for (int i = 0; i < kStrip; ++i) sums[rank][i] += factor * dropped[i];
      }
    }
    for (int rank = 0; rank < ranks; ++rank) {
      float* grad_a = op.grad_a + (first_rank + rank) * adapters.width + first;
      for (int64_t i = 0; i < count; ++i) grad_a[i] += sums[rank][i] * adapters.boost();
    }
  });
}

template <class T>
void strip_of_grad_input(const LoraAInputGradient& op, int64_t token, int64_t first, int64_t count) {
  const FusedAdapters& adapters = op.adapters;
  const T* gradient = static_cast<const T*>(op.grad_reduced) + token * adapters.reduced_stride;
  alignas(64) Strip total{};
  for (int adapter = 0; adapter < adapters.count; ++adapter) {
    alignas(64) Strip sums{};
    for (int rank = adapters.first_ranks[adapter]; rank < adapters.first_ranks[adapter + 1]; ++rank) {
      const T* a = static_cast<const T*>(op.a) + rank * adapters.width + first;
      const float factor = widen(gradient[rank]);
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) sums[i] += factor * widen(a[i]);
    }
    for_each_bit(adapters.mask_of(adapter, token) + first / kWord, count, [&](int64_t i, bool survives) {
      const float value = sums[i];
      total[i] += survives ? value : 0;
    });
  }
  T* output = static_cast<T*>(op.grad_input) + token * adapters.width + first;
  const float boost = adapters.boost();
  if (op.add_to_output) {
    for (int64_t i = 0; i < count; ++i) store(output[i], widen(output[i]) + total[i] * boost);
  } else {
    for (int64_t i = 0; i < count; ++i) store(output[i], total[i] * boost);
  }
}

}  // namespace

void run(const LoraAForward& op) {
  with_type(op.adapters.dtype, [&]<class T> {
    parallel_for(op.adapters.tokens, op.adapters.width * op.adapters.count, [op](int64_t token) {
      for (int adapter = 0; adapter < op.adapters.count; ++adapter) {
        draw_mask(op, adapter, token);
        reduce_token<T>(op, adapter, token);
      }
    });
  });
}

void run(const LoraAWeightGradient& op) {
  const int count = op.adapters.count;
  with_type(op.adapters.dtype, [&]<class T> {
    parallel_for(divide_up(op.adapters.width, kStrip) * count, op.adapters.tokens * kStrip,
                 [op, count](int64_t index) {
                   add_strip_to_grad_a<T>(op, static_cast<int>(index % count), index / count * kStrip);
                 });
  });
}

void run(const LoraAInputGradient& op) {
  with_type(op.adapters.dtype, [&]<class T> {
    parallel_for(op.adapters.tokens, op.adapters.width * op.adapters.count, [op](int64_t token) {
      // A constant count unrolls.
      int64_t first = 0;
      for (; first + kStrip <= op.adapters.width; first += kStrip)
        strip_of_grad_input<T>(op, token, first, kStrip);
      if (first < op.adapters.width) strip_of_grad_input<T>(op, token, first, op.adapters.width - first);
    });
  });
}

}  // namespace ringtune::cpu
