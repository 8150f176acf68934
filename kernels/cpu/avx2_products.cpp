#include "kernels/cpu/avx2_products.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/strips.h"
#include "kernels/ops/dtype.h"

namespace ringtune::cpu {
namespace {

constexpr int64_t kLanes = 8;
// The sums of so many rows and columns fill the registers.
constexpr int kRows = 6;
constexpr int64_t kColumns = 2 * kLanes;
static_assert(kColumns == Strips::kPanelColumns);
// A block of the right operand has at most these sides, and stays in the second-level cache.
constexpr int64_t kBlockInner = 576;
constexpr int64_t kBlockColumns = 96;
// Each task packs its own block, which would not pay for fewer rows.
constexpr int64_t kFewestRowsPerTask = 16 * int64_t{kRows};
constexpr int64_t kTokensPerTask = 8 * int64_t{kRows};
// Half of the first-level cache.
constexpr int64_t kSumsInCache = 4096;

struct Pair {
  __m256 low;
  __m256 high;
};

// Reads and writes the first `count` of kColumns floats.
template <bool kIsWhole>
struct Columns {
  [[gnu::target("avx2,fma")]] explicit Columns(int64_t count)
      : low_mask(_mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                                    _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))),
        high_mask(_mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                                     _mm256_setr_epi32(8, 9, 10, 11, 12, 13, 14, 15))) {}

  [[gnu::target("avx2,fma")]] Pair load(const float* from) const {
    if (kIsWhole) return {_mm256_loadu_ps(from), _mm256_loadu_ps(from + kLanes)};
    return {_mm256_maskload_ps(from, low_mask), _mm256_maskload_ps(from + kLanes, high_mask)};
  }

  [[gnu::target("avx2,fma")]] void store(float* into, const Pair& values) const {
    if (kIsWhole) {
      _mm256_storeu_ps(into, values.low);
      _mm256_storeu_ps(into + kLanes, values.high);
    } else {
      _mm256_maskstore_ps(into, low_mask, values.low);
      _mm256_maskstore_ps(into + kLanes, high_mask, values.high);
    }
  }

  __m256i low_mask;
  __m256i high_mask;
};

// A product of `kHeight` rows and at most kColumns columns.
template <int kHeight, bool kIsWhole>
[[gnu::target("avx2,fma")]] void multiply_in_registers(const TileProduct& product) {
  const Columns<kIsWhole> columns(product.columns);
  const Matrix result = product.result;
  const Matrix left = product.left;
  std::array<Pair, kHeight> sums{};
#pragma GCC unroll 6
  for (int row = 0; row < kHeight; ++row) __builtin_prefetch(result[row]);
  const Matrix right = product.right;
  const int64_t inner = product.inner;
#pragma GCC unroll 4
  for (int64_t index = 0; index < inner; ++index) {
    const Pair terms = columns.load(right[index]);
#pragma GCC unroll 6
    for (int row = 0; row < kHeight; ++row) {
      const __m256 factor = _mm256_set1_ps(left[row][index]);
      sums[row].low = _mm256_fmadd_ps(factor, terms.low, sums[row].low);
      sums[row].high = _mm256_fmadd_ps(factor, terms.high, sums[row].high);
    }
  }
  const bool adds = product.adds;
#pragma GCC unroll 6
  for (int row = 0; row < kHeight; ++row) {
    const Pair before = adds ? columns.load(result[row]) : Pair{};
    columns.store(result[row], {before.low + sums[row].low, before.high + sums[row].high});
  }
}

// `kHeight` rows of a product. Its right operand is cut into panels of kColumns columns, which start
// `panel_step` floats apart. The next rows, if it has more, arrive meanwhile.
template <int kHeight>
[[gnu::target("avx2,fma"), gnu::flatten]] void multiply_rows(const TileProduct& rest, int64_t panel_step) {
  TileProduct panel = rest;
  const int64_t end_of_next = std::min<int64_t>(panel.rows, kHeight + kRows);
  for (int64_t next = kHeight; panel.columns >= kColumns; ++next) {
    if (next < end_of_next) {
      for (int64_t index = 0; index < panel.inner; index += kColumns)
        __builtin_prefetch(panel.left[next] + index, 0, 2);
    }
    multiply_in_registers<kHeight, true>(panel);
    panel.result.data += kColumns;
    panel.right.data += panel_step;
    panel.columns -= kColumns;
  }
  if (panel.columns > 0) multiply_in_registers<kHeight, false>(panel);
}

void multiply_panels(TileProduct rest, int64_t panel_step) {
  static constexpr std::array kKernels{multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                       multiply_rows<4>, multiply_rows<5>, multiply_rows<kRows>};
  while (rest.rows > 0) {
    // Fewer than four rows leave the multipliers waiting, so the last two groups share what remains.
    const int64_t height =
        rest.rows > kRows && rest.rows < kRows + 4 ? rest.rows / 2 : std::min<int64_t>(rest.rows, kRows);
    kKernels[height - 1](rest, panel_step);
    rest.result = rest.result.from(height);
    rest.left = rest.left.from(height);
    rest.rows -= height;
  }
}

[[gnu::target("avx2,fma")]] void transpose_square(Matrix into, Matrix from) {
  for (int64_t half = 0; half < kLanes; half += 4) {
    const auto rows = [&](int64_t row) __attribute__((target("avx2,fma"))) {
      return _mm256_loadu2_m128(from[row + 4] + half, from[row] + half);
    };
    const Pair upper{_mm256_unpacklo_ps(rows(0), rows(1)), _mm256_unpackhi_ps(rows(0), rows(1))};
    const Pair lower{_mm256_unpacklo_ps(rows(2), rows(3)), _mm256_unpackhi_ps(rows(2), rows(3))};
    _mm256_storeu_ps(into[half], _mm256_shuffle_ps(upper.low, lower.low, 0x44));
    _mm256_storeu_ps(into[half + 1], _mm256_shuffle_ps(upper.low, lower.low, 0xEE));
    _mm256_storeu_ps(into[half + 2], _mm256_shuffle_ps(upper.high, lower.high, 0x44));
    _mm256_storeu_ps(into[half + 3], _mm256_shuffle_ps(upper.high, lower.high, 0xEE));
  }
}

// Both copy a block of the right operand into panels that lie one after the other.
[[gnu::target("avx2,fma"), gnu::flatten]] void pack(float* panels, Matrix right, int64_t inner,
                                                    int64_t columns) {
  for (int64_t index = 0; index < inner; ++index) {
    const float* ahead = right[std::min(index + 8, inner - 1)];
    for (int64_t first = 0; first < columns; first += kColumns) {
      __builtin_prefetch(ahead + first);
      Columns<true>(kColumns).store(panels + first * inner + index * kColumns,
                                    Columns<false>(columns - first).load(right[index] + first));
    }
  }
}

[[gnu::target("avx2,fma"), gnu::flatten]] void pack_transposed(float* panels, Matrix stored, int64_t inner,
                                                               int64_t columns) {
  for (int64_t first = 0; first < columns; first += kLanes) {
    const Matrix panel{panels + first / kColumns * kColumns * inner + first % kColumns, kColumns};
    const int64_t width = std::min(kLanes, columns - first);
    const float* ahead = stored[std::min(first + kLanes, columns - width)];
    int64_t index = 0;
    for (; width == kLanes && index + kLanes <= inner; index += kLanes) {
      for (int64_t row = 0; row < kLanes; ++row)
        __builtin_prefetch(ahead + row * stored.stride + index, 0, 2);
      transpose_square(panel.from(index), stored.from(first, index));
    }
    for (; index < inner; ++index) {
      for (int64_t column = 0; column < width; ++column) panel[index][column] = stored[first + column][index];
    }
  }
}

// Copies the right operand, from row `first` of it on, into panels in memory that the thread keeps.
[[gnu::target("avx2,fma")]] Matrix packed(Matrix right, int64_t first, int64_t inner, int64_t columns,
                                          const Avx2Options& options) {
  struct alignas(64) Line {
    std::array<float, kColumns> values;
  };
  thread_local std::vector<Line> lines;
  const int64_t count = inner * divide_up(columns, kColumns);
  if (std::ssize(lines) < count) lines = std::vector<Line>(count);
  float* panels = lines.front().values.data();
  if (options.is_transposed) {
    pack_transposed(panels, right.from(0, first), inner, columns);
  } else {
    pack(panels, right.from(first), inner, columns);
  }
  if (const float scale = options.scale; scale != 1) {
    for (int64_t index = 0; index < count * kColumns; ++index) panels[index] *= scale;
  }
  return {panels, kColumns};
}

// One task, which is at most a block wide.
void multiply_strip(const TileProduct& strip, const Avx2Options& options) {
  const int64_t step = divide_up(strip.inner, divide_up(strip.inner, kBlockInner) * kLanes) * kLanes;
  for (int64_t first = 0; first < strip.inner; first += step) {
    const int64_t inner = std::min(step, strip.inner - first);
    multiply_panels(
        {strip.result, strip.left.from(0, first), packed(strip.right, first, inner, strip.columns, options),
         strip.rows, inner, strip.columns, strip.adds || first > 0},
        inner * kColumns);
  }
}

// Adds the terms of kRows tokens to one panel of sums. A panel that is not whole has fewer tokens or columns.
template <bool kIsWhole>
[[gnu::target("avx2,fma")]] void add_tokens(const TileProduct& panel) {
  const Columns<kIsWhole> columns(panel.columns);
  const Columns<true> whole(kColumns);
  std::array<Pair, kRows> terms{};
  std::array<const float*, kRows> factors{};
#pragma GCC unroll 6
  for (int64_t token = 0; token < kRows; ++token) {
    const bool is_real = kIsWhole || token < panel.inner;
    __builtin_prefetch(panel.right[token + kRows]);
    if (is_real) terms[token] = columns.load(panel.right[token]);
    factors[token] = panel.left[is_real ? token : 0];
  }
#pragma GCC unroll 2
  for (int64_t row = 0; row < panel.rows; ++row) {
    Pair sum = whole.load(panel.result[row]);
#pragma GCC unroll 6
    for (int token = 0; token < kRows; ++token) {
      const __m256 factor = _mm256_set1_ps(factors[token][row]);
      sum.low = _mm256_fmadd_ps(factor, terms[token].low, sum.low);
      sum.high = _mm256_fmadd_ps(factor, terms[token].high, sum.high);
    }
    whole.store(panel.result[row], sum);
  }
}

// Puts one panel of sums into the result, from its column `first` on.
void store_sums(const TileProduct& strip, int64_t first, Matrix sums, Avx2Options options) {
  const int64_t width = std::min(kColumns, strip.columns - first);
  const auto put = [&](float& place, float sum) { place = (strip.adds ? place : 0) + options.scale * sum; };
  if (options.is_transposed) {
    for (int64_t lane = 0; lane < width; ++lane) {
      for (int64_t row = 0; row < strip.rows; ++row) put(strip.result[first + lane][row], sums[row][lane]);
    }
    return;
  }
  for (int64_t row = 0; row < strip.rows; ++row) {
    for (int64_t lane = 0; lane < width; ++lane) put(strip.result[row][first + lane], sums[row][lane]);
  }
}

// The long operand passes through the registers once, in the order in which it lies, and the sums stay in the
// cache. Going down its columns would be slow, since rows of 512 or 1024 floats share a few sets of the
// cache.
[[gnu::target("avx2,fma"), gnu::flatten]] void sum_strip(const TileProduct& strip, Avx2Options options) {
  alignas(64) std::array<float, kSumsInCache> sums{};
  const auto panel_at = [&](int64_t column) { return Matrix{sums.data() + column * strip.rows, kColumns}; };
  for (int64_t token = 0; token < strip.inner; token += kRows) {
    for (int64_t column = 0; column < strip.columns; column += kColumns) {
      const TileProduct panel{panel_at(column), strip.left.from(token), strip.right.from(token, column),
                              strip.rows,       strip.inner - token,    strip.columns - column};
      if (panel.inner >= kRows && panel.columns >= kColumns) {
        add_tokens<true>(panel);
      } else {
        add_tokens<false>(panel);
      }
    }
  }
  for (int64_t column = 0; column < strip.columns; column += kColumns)
    store_sums(strip, column, panel_at(column), options);
}

// Whole strips come first, and then ever fewer rows of the last ones. So a slow thread keeps the others
// waiting only for a small task.
std::vector<TileProduct> tasks_of(const TileProduct& whole, const Avx2Options& options) {
  const Strips strips(whole.columns, kBlockColumns);
  const int64_t shares = 2 * int64_t{options.threads} - 1;
  std::vector<TileProduct> tasks;
  for (int64_t strip = 0; strip < strips.count(); ++strip) {
    const int64_t column = strips.start(strip);
    const Matrix right = options.is_transposed ? whole.right.from(column) : whole.right.from(0, column);
    for (int64_t row = 0; row < whole.rows; row += tasks.back().rows) {
      const int64_t remaining = (strips.count() - strip) * whole.rows - row;
      int64_t rows = std::max(divide_up(remaining, shares * kRows) * kRows, kFewestRowsPerTask);
      if (row + rows + kFewestRowsPerTask > whole.rows) rows = whole.rows - row;
      tasks.push_back({whole.result.from(row, column), whole.left.from(row), right, rows, whole.inner,
                       strips.width(strip), whole.adds});
    }
  }
  return tasks;
}

}  // namespace

bool avx2_products_work() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool avx2_products_are_fastest() {
  return avx2_products_work() && __builtin_cpu_is("amd") && !__builtin_cpu_supports("avx512f");
}

void multiply_tile_with_avx2(const TileProduct& product) { multiply_panels(product, kColumns); }

void multiply_with_avx2(const TileProduct& whole, const Avx2Options& options) {
  const std::vector<TileProduct> tasks = tasks_of(whole, options);
#pragma omp parallel for schedule(dynamic) num_threads(options.threads)
  for (const TileProduct& task : tasks) multiply_strip(task, options);
}

void multiply_tokens_with_avx2(const TileProduct& whole, const Avx2Options& options) {
  const int64_t tasks = divide_up(whole.rows, kTokensPerTask);
#pragma omp parallel num_threads(options.threads)
  {
    Matrix panels{};
#pragma omp for schedule(dynamic) nowait
    for (int64_t task = 0; task < tasks; ++task) {
      if (panels.data == nullptr) panels = packed(whole.right, 0, whole.inner, whole.columns, options);
      const int64_t first = task * kTokensPerTask;
      multiply_panels({whole.result.from(first), whole.left.from(first), panels,
                       std::min(kTokensPerTask, whole.rows - first), whole.inner, whole.columns, whole.adds},
                      whole.inner * kColumns);
    }
  }
}

void sum_over_tokens_with_avx2(const TileProduct& whole, const Avx2Options& options) {
  const Strips strips(whole.columns, kSumsInCache / whole.rows / kColumns * kColumns);
#pragma omp parallel for schedule(dynamic) num_threads(options.threads)
  for (int64_t strip = 0; strip < strips.count(); ++strip) {
    const int64_t column = strips.start(strip);
    sum_strip({options.is_transposed ? whole.result.from(column) : whole.result.from(0, column), whole.left,
               whole.right.from(0, column), whole.rows, whole.inner, strips.width(strip), whole.adds},
              options);
  }
}

}  // namespace ringtune::cpu

#else

namespace ringtune::cpu {

bool avx2_products_work() { return false; }
bool avx2_products_are_fastest() { return false; }
void multiply_tile_with_avx2(const TileProduct& /*product*/) { __builtin_trap(); }
void multiply_with_avx2(const TileProduct& /*whole*/, const Avx2Options& /*options*/) { __builtin_trap(); }
void multiply_tokens_with_avx2(const TileProduct& /*whole*/, const Avx2Options& /*options*/) {
  __builtin_trap();
}
void sum_over_tokens_with_avx2(const TileProduct& /*whole*/, const Avx2Options& /*options*/) {
  __builtin_trap();
}

}  // namespace ringtune::cpu

#endif
