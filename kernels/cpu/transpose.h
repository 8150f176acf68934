#pragma once

#include <cstring>

#include "kernels/cpu/tile_product.h"

namespace ringtune::cpu {

// `from` has these rows and columns. Squares of four go through vectors, which every processor has.
inline void transpose(Matrix into, Matrix from, int64_t rows, int64_t columns) {
  using Four [[gnu::vector_size(16)]] = float;
  const int64_t square_rows = rows / 4 * 4;
  const int64_t square_columns = columns / 4 * 4;
  for (int64_t row = 0; row < square_rows; row += 4) {
    for (int64_t column = 0; column < square_columns; column += 4) {
      const auto line = [&](int64_t index) {
        Four values;
        std::memcpy(&values, from[row + index] + column, sizeof(values));
        return values;
      };
      const auto put_two = [&](int64_t index, Four upper, Four lower) {
        const Four first = __builtin_shufflevector(upper, lower, 0, 1, 4, 5);
        const Four second = __builtin_shufflevector(upper, lower, 2, 3, 6, 7);
        std::memcpy(into[column + index] + row, &first, sizeof(first));
        std::memcpy(into[column + index + 1] + row, &second, sizeof(second));
      };
      const Four a = line(0);
      const Four b = line(1);
      const Four c = line(2);
      const Four d = line(3);
      put_two(0, __builtin_shufflevector(a, b, 0, 4, 1, 5), __builtin_shufflevector(c, d, 0, 4, 1, 5));
      put_two(2, __builtin_shufflevector(a, b, 2, 6, 3, 7), __builtin_shufflevector(c, d, 2, 6, 3, 7));
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < square_rows ? square_columns : 0; column < columns; ++column)
      into[column][row] = from[row][column];
  }
}

}  // namespace ringtune::cpu
