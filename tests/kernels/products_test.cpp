#include <gtest/gtest.h>

#include <cmath>

#include "kernels/cpu/avx2_products.h"
#include "kernels/cpu/thin_products.h"
#include "kernels/cpu/transpose.h"
#include "kernels/devices/cpu_device.h"
#include "kernels/devices/onednn.h"
#include "kernels/multiply_tiles.h"

// Products that are large enough for oneDNN, in each layout that the layers have, against float64.
namespace ringtune {
namespace {

using at::Tensor;
enum class Layout { kContiguous, kTransposed, kColumnsOfWider };

cpu::Matrix matrix_of(const Tensor& matrix) { return {matrix.data_ptr<float>(), matrix.stride(0)}; }

class Products : public testing::Test {
 protected:
  Tensor random(int64_t rows, int64_t columns, Layout layout = Layout::kContiguous) {
    if (layout == Layout::kTransposed) return device.empty({columns, rows}, at::kFloat).normal_().t();
    const int64_t margin = layout == Layout::kColumnsOfWider ? 5 : 0;
    return device.empty({rows, columns + 2 * margin}, at::kFloat).normal_().narrow(1, margin, columns);
  }

  static Tensor exactly(const Tensor& left, const Tensor& right) {
    return left.to(at::kDouble).mm(right.to(at::kDouble));
  }

  static void expect_close(const Tensor& actual, const Tensor& expected) {
    EXPECT_LT(expected.sub(actual).norm().item<double>(), 2e-6 * expected.norm().item<double>());
  }

  template <class Multiply>
  void check_layouts(const Multiply& multiply, float scale) {
    for (const Layout left_layout : {Layout::kContiguous, Layout::kTransposed, Layout::kColumnsOfWider}) {
      for (const Layout right_layout : {Layout::kContiguous, Layout::kTransposed}) {
        for (const bool adds : {false, true}) {
          SCOPED_TRACE(testing::Message()
                       << static_cast<int>(left_layout) << static_cast<int>(right_layout) << adds);
          const Tensor left = random(70, 1100, left_layout);
          const Tensor right = random(1100, 90, right_layout);
          const Tensor whole = random(70, 100).mul_(30);
          const Tensor expected = whole.to(at::kDouble);
          const Tensor result = whole.narrow(1, 3, 90);
          if (!adds) result.fill_(NAN);
          expected.narrow(1, 3, 90).mul_(adds ? 1 : 0).add_(exactly(left, right), scale);
          multiply(result, left, right, adds, scale);
          expect_close(whole, expected);
        }
      }
    }
  }

  CpuDevice device{1};
};

TEST_F(Products, ByTheLibraryThatTheDeviceChooses) {
  const auto multiply = [&](const Tensor& result, const Tensor& left, const Tensor& right, bool adds,
                            float scale) {
    device.multiply(result, left, right, {.addend = adds ? result : Tensor(), .scale = scale});
  };
  for (const float scale : {1.0F, 1.5F}) check_layouts(multiply, scale);
}

TEST_F(Products, ByOneDnnWhereverItWorks) {
  if (!onednn_works()) GTEST_SKIP() << "this LibTorch has no oneDNN products for this processor";
  check_layouts(multiply_with_onednn, 1.5F);
}

// The sizes leave every kind of remainder, and take several blocks in each direction.
TEST_F(Products, ByOurAvx2KernelsOnAnyThreads) {
  if (!cpu::avx2_products_work()) GTEST_SKIP() << "this processor has no AVX2";
  for (const auto& [rows, inner, columns] : {std::array<int64_t, 3>{1, 5, 3},
                                             {2, 8, 16},
                                             {7, 9, 17},
                                             {11, 64, 200},
                                             {50, 1157, 41},
                                             {400, 33, 110},
                                             {700, 20, 400}}) {
    const Tensor left = random(rows, inner, Layout::kColumnsOfWider);
    const Tensor right = random(inner, columns, Layout::kColumnsOfWider);
    const Tensor stored = random(columns, inner, Layout::kColumnsOfWider).copy_(right.t());
    for (const bool adds : {false, true}) {
      const Tensor before = random(rows, columns + 4);
      const Tensor expected = before.to(at::kDouble);
      expected.narrow(1, 1, columns).mul_(adds ? 1 : 0).add_(exactly(left, right), 2);
      const auto result_of = [&](const Tensor& operand, const auto& multiply) {
        Tensor whole = before.clone();
        multiply({matrix_of(whole.narrow(1, 1, right.size(1))), matrix_of(left), matrix_of(operand),
                  left.size(0), left.size(1), right.size(1), adds});
        return whole;
      };
      expect_close(result_of(right.mul(2), cpu::multiply_tile_with_avx2), expected);
      for (const auto kernel : {cpu::multiply_with_avx2, cpu::multiply_tokens_with_avx2}) {
        const auto with = [&](const cpu::Avx2Options& options) {
          return result_of(options.is_transposed ? stored : right,
                           [&](const cpu::TileProduct& product) { kernel(product, options); });
        };
        const Tensor alone = with({.is_transposed = false, .scale = 2, .threads = 1});
        expect_close(alone, expected);
        for (const int threads : {2, 5})
          EXPECT_TRUE(alone.equal(with({.is_transposed = true, .scale = 2, .threads = threads})));
      }
    }
  }
}

TEST_F(Products, SummedOverTokensByOurAvx2KernelOnAnyThreads) {
  if (!cpu::avx2_products_work()) GTEST_SKIP() << "this processor has no AVX2";
  for (const auto& [rank, tokens, columns] :
       {std::array<int64_t, 3>{1, 1, 3}, {8, 6, 16}, {16, 35, 1100}, {48, 13, 161}, {64, 8, 129}}) {
    const Tensor thin = random(tokens, rank, Layout::kColumnsOfWider);
    const Tensor wide = random(tokens, columns, Layout::kColumnsOfWider);
    for (const bool adds : {false, true}) {
      const Tensor before = random(rank + 2, columns + 2);
      const Tensor expected = before.to(at::kDouble);
      expected.slice(0, 1, -1).slice(1, 1, -1).mul_(adds ? 1 : 0).add_(exactly(thin.t(), wide), 2);
      const auto with = [&](const cpu::Avx2Options& options) {
        const Tensor whole =
            (options.is_transposed ? before.t() : before).clone(at::MemoryFormat::Contiguous);
        cpu::sum_over_tokens_with_avx2({matrix_of(whole).from(1, 1), matrix_of(thin), matrix_of(wide),
                                        thin.size(1), thin.size(0), wide.size(1), adds},
                                       options);
        return options.is_transposed ? whole.t() : whole;
      };
      const Tensor alone = with({.is_transposed = false, .scale = 2, .threads = 1});
      expect_close(alone, expected);
      EXPECT_TRUE(alone.equal(with({.is_transposed = true, .scale = 2, .threads = 3})));
    }
  }
}

// The device takes this way only on processors for which we have no kernels.
TEST_F(Products, WithAThinSideTileByTile) {
  for (const int64_t columns : {3, 16, 161, 1100}) {
    const Tensor wide = random(87, columns, Layout::kColumnsOfWider);
    const Tensor thin = random(87, 24, Layout::kColumnsOfWider);
    const Tensor sums = random(24, columns, Layout::kColumnsOfWider);
    const Tensor expected = exactly(thin.t(), wide).add_(sums);
    cpu::sum_over_tokens({matrix_of(sums), matrix_of(thin), matrix_of(wide), 24, 87, columns},
                         multiply_tiles);
    expect_close(sums, expected);
    cpu::multiply_tokens({matrix_of(wide), matrix_of(thin), matrix_of(sums), 87, 24, columns},
                         multiply_tiles);
    expect_close(wide, exactly(thin, sums));
  }
}

TEST_F(Products, ATransposeLeavesItsNeighboursAlone) {
  for (const int64_t rows : {1, 4, 11}) {
    for (const int64_t columns : {3, 8, 9}) {
      const Tensor from = random(rows, columns, Layout::kColumnsOfWider);
      const Tensor whole = random(columns + 2, rows + 2);
      const Tensor expected = whole.clone();
      expected.slice(0, 1, -1).slice(1, 1, -1).copy_(from.t());
      cpu::transpose(matrix_of(whole).from(1, 1), matrix_of(from), rows, columns);
      EXPECT_TRUE(whole.equal(expected));
    }
  }
}

// LoRA's six, at a number of tokens that takes pieces of several sizes.
TEST_F(Products, WithAThinSide) {
  constexpr int64_t kTokens = 87;
  for (const int64_t rank : {8, 24, 64}) {
    const Tensor wide = random(kTokens, 1100, Layout::kColumnsOfWider);
    const Tensor thin = random(kTokens, rank, Layout::kColumnsOfWider);
    for (const auto& [left, right] : {std::pair(wide, random(1100, rank)),
                                      {wide, random(1100, rank, Layout::kTransposed)},
                                      {thin, random(rank, 1100)},
                                      {thin, random(rank, 1100, Layout::kTransposed)},
                                      {thin.t(), wide},
                                      {wide.t(), thin}}) {
      for (const bool adds : {false, true}) {
        const Tensor result = random(left.size(0), right.size(1), Layout::kColumnsOfWider);
        const Tensor expected = exactly(left, right).mul_(1.5).add_(result, adds ? 1 : 0);
        device.multiply(adds ? result : result.fill_(NAN), left, right,
                        {.addend = adds ? result : Tensor(), .scale = 1.5F});
        expect_close(result, expected);
      }
    }
  }
}

TEST_F(Products, WithABiasOrAResidual) {
  const Tensor left = random(70, 600);
  const Tensor right = random(600, 90, Layout::kTransposed);
  const Tensor bias = random(1, 90)[0];
  const Tensor residual = random(70, 90);
  const auto check = [&](const ProductTerms& terms, const Tensor& added) {
    const Tensor result = random(70, 90).fill_(NAN);
    device.multiply(result, left, right, terms);
    expect_close(result, exactly(left, right).add_(added));
  };
  check({.bias = bias}, bias);
  check({residual}, residual);
  check({residual, bias}, residual.add(bias));
}

TEST_F(Products, InGroupsOfWhichSomeAreEmpty) {
  constexpr int64_t kTile = 3;
  const std::vector<int64_t> groups{0, 0, 2, 3, 3, 3};
  const Tensor left = random(6 * kTile, 10);
  const Tensor right = random(int64_t{5} * 7, 10).view({5, 7, 10}).mT();
  const Tensor result = random(6 * kTile, 7);
  const Tensor sums = random(int64_t{5} * 10, 7).view({5, 10, 7});
  const Tensor expected = result.to(at::kDouble);
  const Tensor expected_sums = sums.to(at::kDouble);
  for (int64_t first = 0; const int64_t group : groups) {
    const auto tile = [&](const Tensor& matrix) { return matrix.narrow(0, first, kTile); };
    tile(expected).add_(exactly(tile(left), right[group]), 1.5);
    expected_sums[group].add_(exactly(tile(left).t(), tile(expected)), 2);
    first += kTile;
  }
  device.multiply_grouped(result, left, right, device.upload<int64_t>(groups), 1.5F, /*adds=*/true);
  expect_close(result, expected);
  device.accumulate_grouped(sums, left, result, device.upload<int64_t>(groups), 2);
  expect_close(sums, expected_sums);
}

// Several pieces on both sides.
TEST_F(Products, InFp8) {
  const auto quantised = [&](int64_t rows) {
    return Fp8Matrix{random(rows, 32).to(at::kFloat8_e4m3fn), random(rows, 1)};
  };
  const auto values_of = [](const Fp8Matrix& matrix) {
    return matrix.codes.to(at::kDouble).mul(matrix.scales);
  };
  const Fp8Matrix left = quantised(kFp8PieceRows + 3);
  const Fp8Matrix right = quantised(kFp8PieceRows + 16);
  const Tensor bias = random(1, kFp8PieceRows + 16)[0];
  const Tensor result = random(kFp8PieceRows + 3, kFp8PieceRows + 16);
  const Tensor expected = exactly(values_of(left), values_of(right).t()).add_(bias).add_(result);
  device.multiply_fp8(result, left, right, {result, bias});
  expect_close(result, expected);
}

// A plan allows each thread 1.5 MiB for such things, however many tokens there are.
TEST_F(Products, TakeLittleMemoryOfTheirOwn) {
  set_cpu_threads(1);
  const Tensor tokens = random(30'000, 128);
  const Tensor ranks = random(30'000, 16);
  const Tensor sum = random(128, 16);
  const Tensor logits = random(512, 4000, Layout::kColumnsOfWider);
  const Tensor head = random(4000, 64);
  const Tensor hidden = random(512, 64);
  device.limit_memory(device.used_bytes() + 2'000'000);
  EXPECT_NO_THROW(device.accumulate_product(sum, tokens, ranks, 2));
  EXPECT_NO_THROW(device.multiply(ranks, tokens, sum, {}));
  EXPECT_NO_THROW(device.multiply(hidden, logits, head, {hidden}));
  device.limit_memory(INT64_MAX);
}

}  // namespace
}  // namespace ringtune
