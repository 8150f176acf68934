#include "kernels/cpu/thin_products.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strips.h"

namespace ringtune::cpu {
namespace {

constexpr int64_t kTokens = 32;

// Calls body(first, count) for pieces of a range of tokens. Their sizes are powers of two, so there are few.
template <class Body>
void in_pieces(int64_t first, int64_t end, const Body& body) {
  while (first < end) {
    const auto count =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::min(kTokens, end - first))));
    body(first, count);
    first += count;
  }
}

}  // namespace

void multiply_tokens(const TileProduct& whole, MultiplyTiles multiply) {
  parallel_for(divide_up(whole.rows, kTokens), kTokens * (whole.inner + whole.columns), [=](int64_t tile) {
    in_pieces(tile * kTokens, std::min((tile + 1) * kTokens, whole.rows), [&](int64_t first, int64_t count) {
      multiply({whole.result.from(first), whole.left.from(first), whole.right, count, whole.inner,
                whole.columns, whole.adds});
    });
  });
}

void sum_over_tokens(const TileProduct& whole, MultiplyTiles multiply) {
  // A strip's sums stay in the cache.
  constexpr int64_t kWidest = 512;
  const Strips strips(whole.columns, kWidest);
  parallel_for(strips.count(), whole.inner * strips.width(0), [=](int64_t strip) {
    const int64_t column = strips.start(strip);
    alignas(64) std::array<float, kThinSide * kTokens> transposed;
    in_pieces(0, whole.inner, [&](int64_t first, int64_t count) {
      for (int64_t token = 0; token < count; ++token) {
        for (int64_t row = 0; row < whole.rows; ++row)
          transposed[row * kTokens + token] = whole.left[first + token][row];
      }
      multiply({whole.result.from(0, column),
                {transposed.data(), kTokens},
                whole.right.from(first, column),
                whole.rows,
                count,
                strips.width(strip),
                /*adds=*/true});
    });
  });
}

}  // namespace ringtune::cpu
