#include <algorithm>

#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

struct CacheShape {
  std::vector<int> lengths;
  int64_t heads;
  int64_t key_heads;
  int64_t head_size;
  int64_t window = 0;
  int64_t gap = 0;  // between the rows of queries
  double query_size = 1;
  float soft_cap = 0;
  int64_t reach = 0;  // above 0, the scores have a bias
};

class CachedAttentionTest : public OpTest {
 protected:
  void check(Operands& operands, const CacheShape& shape) const {
    const int64_t rows = std::ssize(shape.lengths);
    const int64_t size = shape.head_size;
    const int64_t stride = shape.heads * size + shape.gap;
    // The lists are out of order, and share slots.
    const int slots = rows == 0 ? 1 : std::ranges::max(shape.lengths) + 3;
    std::vector<int32_t> lists;
    std::vector<int32_t> offsets{0};
    for (const int length : shape.lengths) {
      for (int i = 0; i < length; ++i) lists.push_back(static_cast<int32_t>(lists.size() * 1009 % slots));
      offsets.push_back(static_cast<int32_t>(lists.size()));
    }
    const Values query = random_values(dtype, rows * stride, shape.query_size);
    const Values keys = random_values(dtype, slots * shape.key_heads * size);
    const Values values = random_values(dtype, slots * shape.key_heads * size);
    const Values bias = random_values(DType::kFloat32, shape.heads * (2 * shape.reach + 1));
    const void* given_bias = operands.input(DType::kFloat32, bias);
    const Array output = operands.output(dtype, rows * shape.heads * size);
    backend::run(
        CachedAttention{dtype,
                        operands.input(dtype, query),
                        operands.input(dtype, keys),
                        operands.input(dtype, values),
                        operands.input(lists),
                        operands.input(offsets),
                        output,
                        stride,
                        rows,
                        shape.heads,
                        shape.key_heads,
                        size,
                        shape.window,
                        1 / std::sqrt(static_cast<float>(size)),
                        shape.soft_cap,
                        {shape.reach > 0 ? static_cast<const float*>(given_bias) : nullptr, shape.reach}});

    Ranges expected;
    for (int64_t row = 0; row < rows; ++row) {
      std::span list(lists.begin() + offsets[row], lists.begin() + offsets[row + 1]);
      if (shape.window > 0 && std::ssize(list) > shape.window) list = list.last(shape.window);
      for (int64_t head = 0; head < shape.heads; ++head) {
        std::vector<int64_t> starts;
        Values added;
        for (int64_t before = std::ssize(list); const int32_t slot : list) {
          const int64_t own = head * (2 * shape.reach + 1) + shape.reach;
          added.push_back(shape.reach > 0 ? bias[own - std::min(--before, shape.reach)] : 0);
          starts.push_back((slot * shape.key_heads + head * shape.key_heads / shape.heads) * size);
        }
        append_attention(std::span(query).subspan(row * stride + head * size, size), keys, values, starts,
                         shape.soft_cap, added, expected);
      }
    }
    expect_within("output", dtype, output.values(), expected);
  }

  void check(const CacheShape& shape) const {
    SCOPED_TRACE(testing::Message() << "heads of " << shape.head_size << ", window " << shape.window);
    Operands operands;
    check(operands, shape);
  }

 private:
  static void append_attention(std::span<const double> query, const Values& keys, const Values& values,
                               const std::vector<int64_t>& starts, double cap, const Values& added,
                               Ranges& expected) {
    const int64_t size = std::ssize(query);
    Values odds;
    double score_size = 0;  // a score's absolute error is its probability's relative one
    for (const int64_t start : starts) {
      double score = 0;
      double magnitude = std::abs(added[odds.size()]);
      for (int64_t i = 0; i < size; ++i) {
        score += query[i] * keys[start + i] / std::sqrt(size);
        magnitude += std::abs(query[i] * keys[start + i]) / std::sqrt(size);
      }
      odds.push_back(std::exp((cap > 0 ? cap * std::tanh(score / cap) : score) + added[odds.size()]));
      score_size = std::max(score_size, magnitude);
    }
    for (int64_t i = 0; i < size; ++i) {
      double total = 0;
      double mixed = 0;
      double magnitude = 0;
      for (size_t j = 0; j < starts.size(); ++j) {
        total += odds[j];
        mixed += odds[j] * values[starts[j] + i];
        magnitude += odds[j] * std::abs(values[starts[j] + i]);
      }
      expected.push_back(around(mixed / total, (16 + 4 * score_size) * kRoundoff * magnitude / total));
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, CachedAttentionTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(CachedAttentionTest, AnySizeOfHead) {
  for (const int size : {1, 5, 8, 12, 33, 64, 80, 255, 256, 511, 512}) check({{1, 19}, 2, 1, size});
}

TEST_P(CachedAttentionTest, ListsLongerThanOnePass) {
  check({{63, 64, 65, 300}, 1, 1, 8});
  check({{130, 33}, 4, 2, 128});
  check({{}, 4, 2, 8});
}

TEST_P(CachedAttentionTest, QueriesWithinWiderRowsAtAnyAlignment) {
  for_each_alignment([&](Operands& operands) { check(operands, {{3, 5}, 2, 2, 16, 0, 32}); });
  check({{3, 5}, 6, 2, 16, 0, 3});
}

TEST_P(CachedAttentionTest, AWindowKeepsTheLastSlots) {
  for (const int window : {1, 7}) check({{6, 7, 8, 90}, 1, 1, 16, window});
}

TEST_P(CachedAttentionTest, ScoresWhoseExponentialsOverflow) { check({{150, 2}, 2, 1, 16, 0, 0, 70}); }

TEST_P(CachedAttentionTest, ScoresUnderASoftCap) { check({{70, 2}, 2, 1, 16, 0, 0, 3, 2}); }

TEST_P(CachedAttentionTest, ABiasByDistance) { check({{1, 5, 6, 300}, 3, 3, 16, 0, 0, 1, 0, 4}); }

TEST_P(CachedAttentionTest, LargerHeadsAreRefused) {
  EXPECT_THROW(backend::run(CachedAttention{.dtype = dtype, .heads = 1, .key_heads = 1, .head_size = 513}),
               std::invalid_argument);
}

}  // namespace
}  // namespace ringtune
