#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/delta_rule_stages.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

using delta::Tile;

// The sums of so many rows and columns stay in registers.
constexpr int kRows = 4;
constexpr int kColumns = 16;
constexpr int kDepth = 128;
using Line = std::array<float, kColumns>;
using Panel = std::array<Line, kDepth>;

// A piece of a product: kColumns of its columns, and at most kDepth terms of each sum.
struct Piece {
  Tile result;
  Tile left;
  Tile right;
  int first_column;
  int first_term;
  bool adds;

  int width() const { return std::min(kColumns, right.columns - first_column); }
  int depth() const { return std::min(kDepth, right.rows - first_term); }

  void multiply_rows(const Panel& panel, int first_row) const {
    std::array<const float*, kRows> factors{};
    for (int row = 0; row < kRows; ++row)
      factors[row] = &left(std::min(first_row + row, left.rows - 1), first_term);
    std::array<Line, kRows> sums{};
    for (int64_t term = 0, terms = depth(); term < terms; ++term) {
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const float factor = factors[row][term * left.column_stride];
#pragma omp simd
        for (int column = 0; column < kColumns; ++column) sums[row][column] += factor * panel[term][column];
      }
    }
    for (int row = 0; row < std::min(kRows, left.rows - first_row); ++row) {
      float* into = &result(first_row + row, first_column);
      for (int column = 0; column < width(); ++column)
        into[column] = (adds ? into[column] : 0) + sums[row][column];
    }
  }

  void operator()(int64_t /*index*/) const {
    alignas(64) Panel panel;
    for (int term = 0; term < depth(); ++term) {
      panel[term] = {};
      for (int column = 0; column < width(); ++column)
        panel[term][column] = right(first_term + term, first_column + column);
    }
    for (int row = 0; row < left.rows; row += kRows) multiply_rows(panel, row);
  }
};

struct Team {
  DType dtype;

  static void multiply(Tile result, Tile left, Tile right, bool adds) {
    for (int column = 0; column < right.columns; column += kColumns) {
      for (int term = 0; term < right.rows; term += kDepth)
        for_this_processor<Piece>()({result, left, right, column, term, adds || term > 0}, 0);
    }
  }
  static void each(Tile tile, const auto& body) {
    for (int row = 0; row < tile.rows; ++row) {
#pragma omp simd
      for (int column = 0; column < tile.columns; ++column) body(row, column);
    }
  }
  static void sum_rows(Tile tile, const auto& term, const auto& take) {
    for (int row = 0; row < tile.rows; ++row)
      take(row, sum(tile.columns, [&](int64_t column) { return term(row, static_cast<int>(column)); }));
  }
  static float exp(float x) { return fast_exp(x); }
  float read(const void* array, int64_t index) const {
    float value = 0;
    with_type(dtype, [&]<class T> { value = widen(static_cast<const T*>(array)[index]); });
    return value;
  }
  void write(void* array, int64_t index, float value) const {
    with_type(dtype, [&]<class T> { store(static_cast<T*>(array)[index], value); });
  }
};

}  // namespace

void run(const DeltaRule& op) {
  delta::with_stage(op.stage, [&]<DeltaRule::Stage kStage> {
    parallel_for(op.tasks(), op.tokens * op.heads.state_floats() / std::max<int64_t>(op.tasks(), 1),
                 [&op](int64_t task) { delta::run_task<kStage>(Team{op.dtype}, op, task); });
  });
}

}  // namespace ringtune::cpu
