#include "kernels/cpu/block_attention.h"

#include <cmath>
#include <functional>
#include <type_traits>
#include <vector>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_dropout.h"
#include "kernels/cpu/transpose.h"

namespace ringtune::cpu {
namespace {

constexpr int64_t kBlockKeys = 256;
constexpr int64_t kTileQueries = 32;
// Tiles are padded with zeros to multiples of this, so that they have few shapes and fill whole vectors.
constexpr int64_t kGrain = 16;
// Not a power of two, so that rows do not compete for the same sets of the cache.
constexpr int64_t kKeysStride = kBlockKeys + kGrain;
// The forward pass shares out a long sequence in parts of this many queries.
constexpr int64_t kPartQueries = 512;
constexpr float kNoScore = -1e30F;

// Positions in a sequence.
struct Span {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
  int64_t padded() const { return (size() + kGrain - 1) / kGrain * kGrain; }
};

// What one thread does at a time: some queries of a sequence, in the heads that share one key head.
struct Part {
  int64_t sequence;
  int64_t key_head;
  Span queries;
  int64_t keys;
  int64_t first_query;  // the position of the sequence's first query, if its earlier tokens have only keys
};

// Splits the work into parts, the largest first.
std::vector<Part> parts_of(const BlockAttention& call, int64_t most_queries) {
  std::vector<Part> parts;
  for (int64_t sequence = 0; sequence + 1 < std::ssize(call.query_offsets); ++sequence) {
    const int64_t queries = call.query_offsets[sequence + 1] - call.query_offsets[sequence];
    const int64_t keys = call.key_offsets[sequence + 1] - call.key_offsets[sequence];
    const int64_t start = call.causal ? keys - queries : 0;
    for (int64_t first = start; first < start + queries; first += most_queries) {
      const int64_t end = std::min(first + most_queries, start + queries);
      for (int64_t head = 0; head < call.key_heads; ++head)
        parts.push_back({sequence, head, {first, end}, call.causal ? end : keys, start});
    }
  }
  std::ranges::sort(parts, {}, [](const Part& part) { return -part.queries.size() * part.keys; });
  return parts;
}

// A thread's matrices, cut from memory that it keeps.
class Scratch {
 public:
  explicit Scratch(int64_t head_size) : head_size_(head_size), next_(memory(head_size)) {}

  Matrix by_head_size(int64_t rows) { return take(rows, head_size_); }
  Matrix by_keys(int64_t rows) { return take(rows, kKeysStride); }
  Matrix by_queries(int64_t rows) { return take(rows, kTileQueries); }

 private:
  [[gnu::noinline]] static float* memory(int64_t head_size) {
    struct alignas(64) Line {
      std::array<float, kGrain> values;
    };
    thread_local std::vector<Line> lines;
    lines.resize((5 * (kKeysStride + kTileQueries) * head_size + 2 * kTileQueries * kKeysStride) / kGrain);
    return lines.front().values.data();
  }

  Matrix take(int64_t rows, int64_t stride) {
    next_ += rows * stride;
    return {next_ - rows * stride, stride};
  }

  int64_t head_size_;
  float* next_;
};

// What both passes do with a part.
class Walk {
 public:
  Walk(const BlockAttention& whole, const Part& part)
      : call(whole), size(call.head_size), scale(call.scale), part_(part) {}

  Span heads() const {
    const int64_t repeats = call.heads / call.key_heads;
    return {part_.key_head * repeats, (part_.key_head + 1) * repeats};
  }
  int64_t token_of(int64_t query) const {
    return call.query_offsets[part_.sequence] + query - part_.first_query;
  }
  Matrix of_queries(const PackedHeads& all, Span queries, int64_t head) const {
    return all.from(token_of(queries.first), head);
  }
  Matrix of_keys(const PackedHeads& all, Span keys) const {
    return all.from(call.key_offsets[part_.sequence] + keys.first, part_.key_head);
  }
  float& log_sum_exp(int64_t query, int64_t head) const {
    return call.log_sum_exp[token_of(query) * call.heads + head];
  }

  void for_each_block(const auto& visit) const {
    for (int64_t first = 0; first < part_.keys; first += kBlockKeys) {
      const Span block{first, std::min(first + kBlockKeys, part_.keys)};
      if (call.window == 0 || block.end + call.window - 1 > part_.queries.first) visit(block);
    }
  }

  // Calls visit(head, queries, keys) with those that see any of the block, and the block up to the last key
  // seen.
  void for_each_tile(Span block, const auto& visit) const {
    const int64_t first_in_window = call.window > 0 ? block.first + 1 - call.window : 0;
    const int64_t start = std::max(part_.queries.first, call.causal ? block.first : first_in_window);
    const int64_t end =
        std::min(part_.queries.end, call.window > 0 ? block.end + call.window - 1 : INT64_MAX);
    for (int64_t head = heads().first; head < heads().end; ++head) {
      for (int64_t first = start; first < end; first += kTileQueries) {
        const Span queries{first, std::min(first + kTileQueries, end)};
        visit(head, queries, Span{block.first, call.causal ? std::min(block.end, queries.end) : block.end});
      }
    }
  }

  void cap(float* scores, int64_t count) const {
    if (call.soft_cap == 0) return;
#pragma omp simd simdlen(kGrain)
    for (int64_t key = 0; key < count; ++key)
      scores[key] = call.soft_cap * fast_tanh(scores[key] / call.soft_cap);
  }

  // Caps a query's scores, and gives the cap's slope at each.
  void cap(float* scores, float* slopes, int64_t count) const {
    if (call.soft_cap == 0) return;
    cap(scores, count);
    const float inverse = 1 / call.soft_cap;
#pragma omp simd simdlen(kGrain)
    for (int64_t key = 0; key < count; ++key)
      slopes[key] = 1 - (scores[key] * inverse) * (scores[key] * inverse);
  }

  // Calls visit(keys of the tile, their index in the bias, its step from key to key) for the keys before the
  // bias's reach, within it and after it.
  void for_each_stretch(int64_t query, int64_t head, Span keys, const auto& visit) const {
    const int64_t near = std::clamp(query - call.bias.reach - keys.first, int64_t{0}, keys.size());
    const int64_t far = std::clamp(query + call.bias.reach - keys.first, int64_t{0}, keys.size());
    const auto index = [&](int64_t key) { return call.bias.index_of(head, keys.first + key - query); };
    visit(Span{0, near}, index(0), std::integral_constant<int64_t, 0>());
    visit(Span{near, far}, index(near), std::integral_constant<int64_t, 1>());
    visit(Span{far, keys.size()}, index(far), std::integral_constant<int64_t, 0>());
  }

  void add_bias(float* scores, int64_t query, int64_t head, Span keys) const {
    if (call.bias.values == nullptr) return;
    for_each_stretch(query, head, keys, [&](Span stretch, int64_t index, auto step) {
      const float* values = call.bias.values + index;
#pragma omp simd
      for (int64_t i = 0; i < stretch.size(); ++i) scores[stretch.first + i] += values[i * step];
    });
  }

  void add_bias_gradient(float* all_sums, const float* gradient, int64_t query, int64_t head,
                         Span keys) const {
    if (all_sums == nullptr) return;
    float* sums = all_sums + part_.sequence * call.heads * (2 * call.bias.reach + 1);
    for_each_stretch(query, head, keys, [&](Span stretch, int64_t index, auto step) {
      for (int64_t i = 0; i < stretch.size(); ++i) sums[index + i * step] += gradient[stretch.first + i];
    });
  }

  // Puts kNoScore in place of the scores of keys that the query does not see.
  void hide(float* scores, int64_t query, Span keys) const {
    const auto first =
        static_cast<int>(call.window > 0 ? std::max<int64_t>(query + 1 - call.window - keys.first, 0) : 0);
    const int64_t end_of_window = call.window > 0 ? query + call.window : keys.end;
    const auto end =
        static_cast<int>(std::min(call.causal ? query + 1 : end_of_window, keys.end) - keys.first);
    const auto padded = static_cast<int>(keys.padded());
    if (first == 0 && end == padded) return;
#pragma omp simd simdlen(kGrain)
    for (int key = 0; key < padded; ++key) scores[key] = key >= first && key < end ? scores[key] : kNoScore;
  }

  void with_dropout(int64_t query, int64_t head, const auto& body) const {
    const DropoutMask& all = call.dropout;
    const uint64_t key = all.probability > 0 ? all.token_keys[token_of(query)] ^
                                                   static_cast<uint64_t>(head * kAttentionHeadKeyStep)
                                             : 0;
    with_row_dropout({&key, all.module_key, all.probability}, 0, body);
  }

  // A head's tokens lie too far apart for the processor to fetch them ahead by itself.
  void prefetch(const float* head) const {
    for (int64_t i = 0; i < size; i += kGrain) __builtin_prefetch(head + i, 0, 2);
  }

  void copy_padded(Matrix into, Matrix from, Span rows, float factor = 1) const {
    for (int64_t row = 0; row < rows.size(); ++row) {
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) into[row][i] = factor * from[row][i];
    }
    std::fill(into[rows.size()], into[rows.padded()], 0.0F);
  }

  // `from` is padded.
  void transpose(Matrix into, Matrix from, Span rows) const {
    cpu::transpose(into, from, rows.padded(), size);
  }

  void clear(const PackedHeads& all) const {
    for (int64_t head = heads().first; head < heads().end; ++head) {
      for (int64_t row = 0; row < part_.queries.size(); ++row)
        std::fill_n(of_queries(all, part_.queries, head)[row], size, 0.0F);
    }
  }

  const BlockAttention& call;
  int64_t size;
  float scale;

 private:
  Part part_;
};

// Reduces a padded row, one vector at a time.
float fold_row(const float* values, int64_t padded, float identity, const auto& combine) {
  std::array<float, kGrain> lanes{};
  lanes.fill(identity);
  for (int64_t first = 0; first < padded; first += kGrain) {
#pragma omp simd
    for (int64_t lane = 0; lane < kGrain; ++lane) lanes[lane] = combine(lanes[lane], values[first + lane]);
  }
#pragma GCC unroll 4
  for (int64_t half = kGrain / 2; half > 0; half /= 2) {
#pragma omp simd
    for (int64_t lane = 0; lane < half; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + half]);
  }
  return lanes[0];
}

// A query's output so far is a mean. These join it with the sum over another block.
struct Shares {
  float earlier;
  float block;
};

// Turns a query's scores into odds, and adds them to its log_sum_exp.
Shares weigh(const Walk& walk, float* scores, int64_t query, int64_t head, Span keys) {
  const int64_t width = keys.padded();
  float& log_total = walk.log_sum_exp(query, head);
  walk.cap(scores, width);
  walk.add_bias(scores, query, head, keys);
  walk.hide(scores, query, keys);
  const float largest =
      fold_row(scores, width, log_total, [](float left, float right) { return left > right ? left : right; });
#pragma omp simd simdlen(kGrain)
  for (int64_t key = 0; key < width; ++key) scores[key] = fast_exp(scores[key] - largest);
  const float earlier = log_total == kNoScore ? 0 : fast_exp(log_total - largest);
  const float total = earlier + fold_row(scores, width, 0, std::plus());
  log_total = largest + std::log(total);
  if (walk.call.dropout.probability > 0) {
    walk.with_dropout(query, head, [&](const auto& factor) {
      for (int64_t key = 0; key < width; ++key) scores[key] *= factor(keys.first + key);
    });
  }
  return {earlier / total, 1 / total};
}

void forward(const BlockAttention& call, const Part& part) {
  const Walk walk(call, part);
  const int64_t size = walk.size;
  Scratch scratch(size);
  const Matrix keys_across = scratch.by_keys(size);
  const Matrix odds = scratch.by_keys(kTileQueries);
  const Matrix values = scratch.by_head_size(kBlockKeys);
  const Matrix tile = scratch.by_head_size(kTileQueries);

  walk.clear(call.output);
  for (int64_t query = part.queries.first; query < part.queries.end; ++query)
    std::fill_n(&walk.log_sum_exp(query, walk.heads().first), walk.heads().size(), kNoScore);

  walk.for_each_block([&](Span block) {
    walk.copy_padded(values, walk.of_keys(call.key, block), block);
    walk.transpose(keys_across, values, block);
    walk.copy_padded(values, walk.of_keys(call.value, block), block);
    walk.for_each_tile(block, [&](int64_t head, Span queries, Span keys) {
      walk.copy_padded(tile, walk.of_queries(call.query, queries, head), queries, walk.scale);
      const int64_t width = keys.padded();
      call.multiply({odds, tile, keys_across, queries.padded(), size, width});

      std::array<Shares, kTileQueries> shares{};
      const Matrix output = walk.of_queries(call.output, queries, head);
      for (int64_t row = 0; row < queries.size(); ++row) {
        walk.prefetch(output[row]);
        walk.prefetch(walk.of_queries(call.query, queries, head)[row + kTileQueries]);
        shares[row] = weigh(walk, odds[row], queries.first + row, head, keys);
      }
      call.multiply({tile, odds, values, queries.padded(), width, size});
      for (int64_t row = 0; row < queries.size(); ++row) {
        const Shares own = shares[row];
#pragma omp simd
        for (int64_t i = 0; i < size; ++i)
          output[row][i] = output[row][i] * own.earlier + tile[row][i] * own.block;
      }
    });
  });
}

void backward(const BlockAttention& call, const BlockAttentionGradients& gradients, const Part& part) {
  const Walk walk(call, part);
  const int64_t size = walk.size;
  Scratch scratch(size);
  const Matrix keys_across = scratch.by_keys(size);
  const Matrix values_across = scratch.by_keys(size);
  const Matrix grad_keys_across = scratch.by_keys(size);
  const Matrix grad_values_across = scratch.by_keys(size);
  const Matrix weights = scratch.by_keys(kTileQueries);
  const Matrix grad_scores = scratch.by_keys(kTileQueries);
  const Matrix block_keys = scratch.by_head_size(kBlockKeys);
  const Matrix tile = scratch.by_head_size(kTileQueries);
  const Matrix grad_tile = scratch.by_head_size(kTileQueries);
  const Matrix across = scratch.by_queries(size);
  std::array<float, kBlockKeys> slopes{};
  slopes.fill(1);

  walk.clear(gradients.query);
  walk.for_each_block([&](Span block) {
    walk.copy_padded(block_keys, walk.of_keys(call.value, block), block);
    walk.transpose(values_across, block_keys, block);
    walk.copy_padded(block_keys, walk.of_keys(call.key, block), block);
    walk.transpose(keys_across, block_keys, block);
    for (int64_t i = 0; i < size; ++i) {
      std::fill_n(grad_keys_across[i], block.padded(), 0.0F);
      std::fill_n(grad_values_across[i], block.padded(), 0.0F);
    }

    walk.for_each_tile(block, [&](int64_t head, Span queries, Span keys) {
      const int64_t height = queries.padded();
      const int64_t width = keys.padded();
      walk.copy_padded(tile, walk.of_queries(call.query, queries, head), queries, walk.scale);
      walk.copy_padded(grad_tile, walk.of_queries(gradients.output, queries, head), queries);
      call.multiply({weights, tile, keys_across, height, size, width});
      call.multiply({grad_scores, grad_tile, values_across, height, size, width});

      const Matrix output = walk.of_queries(call.output, queries, head);
      const Matrix grad_query = walk.of_queries(gradients.query, queries, head);
      for (int64_t row = 0; row < queries.size(); ++row) {
        walk.prefetch(grad_query[row]);
        for (const PackedHeads* all : {&call.query, &call.output, &gradients.output})
          walk.prefetch(walk.of_queries(*all, queries, head)[row + kTileQueries]);
        float* own = weights[row];
        float* gradient = grad_scores[row];
        const float log_total = walk.log_sum_exp(queries.first + row, head);
        const float mean = sum(size, [&](int64_t i) { return grad_tile[row][i] * output[row][i]; });
        walk.cap(own, slopes.data(), width);
        walk.add_bias(own, queries.first + row, head, keys);
        walk.hide(own, queries.first + row, keys);
        walk.with_dropout(queries.first + row, head, [&](const auto& factor) {
#pragma omp simd simdlen(kGrain)
          for (int64_t key = 0; key < width; ++key) {
            const float weight = fast_exp(own[key] - log_total);
            const float kept = factor(keys.first + key);
            own[key] = weight * kept;
            gradient[key] = weight * (gradient[key] * kept - mean) * slopes[key];
          }
        });
        walk.add_bias_gradient(gradients.bias, gradient, queries.first + row, head, keys);
      }

      walk.transpose(across, grad_tile, queries);
      call.multiply({grad_values_across, across, weights, size, height, width, /*adds=*/true});
      walk.transpose(across, tile, queries);
      call.multiply({grad_keys_across, across, grad_scores, size, height, width, /*adds=*/true});
      call.multiply({tile, grad_scores, block_keys, height, width, size});
      for (int64_t row = 0; row < queries.size(); ++row) {
#pragma omp simd
        for (int64_t i = 0; i < size; ++i) grad_query[row][i] += walk.scale * tile[row][i];
      }
    });

    transpose(walk.of_keys(gradients.key, block), grad_keys_across, size, block.size());
    transpose(walk.of_keys(gradients.value, block), grad_values_across, size, block.size());
  });
}

void for_each_part(const BlockAttention& call, int64_t most_queries, const auto& work) {
  const std::vector<Part> parts = parts_of(call, most_queries);
  if (parts.empty()) return;
  parallel_for(std::ssize(parts), parts.front().queries.size() * parts.front().keys * call.head_size,
               [&](int64_t index) { work(parts[index]); });
}

}  // namespace

void attend(const BlockAttention& call) {
  for_each_part(call, kPartQueries, [&](const Part& part) { forward(call, part); });
}

// A key's gradient is a sum over all queries, which one thread takes in a fixed order.
void attend_backward(const BlockAttention& call, const BlockAttentionGradients& gradients) {
  for_each_part(call, INT32_MAX, [&](const Part& part) { backward(call, gradients, part); });
}

}  // namespace ringtune::cpu
