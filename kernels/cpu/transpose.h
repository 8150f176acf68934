#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "kernels/cpu/tile_product.h"

namespace ringtune::cpu {

// `from` has these rows and columns.
inline void transpose(Matrix into, Matrix from, int64_t rows, int64_t columns) {
#ifdef __x86_64__
  // The compiler would move each element by itself.
  const int64_t square_rows = rows / 4 * 4;
  const int64_t square_columns = columns / 4 * 4;
  for (int64_t row = 0; row < square_rows; row += 4) {
    for (int64_t column = 0; column < square_columns; column += 4) {
      __m128 first = _mm_loadu_ps(from[row] + column);
      __m128 second = _mm_loadu_ps(from[row + 1] + column);
      __m128 third = _mm_loadu_ps(from[row + 2] + column);
      __m128 fourth = _mm_loadu_ps(from[row + 3] + column);
      _MM_TRANSPOSE4_PS(first, second, third, fourth);
      _mm_storeu_ps(into[column] + row, first);
      _mm_storeu_ps(into[column + 1] + row, second);
      _mm_storeu_ps(into[column + 2] + row, third);
      _mm_storeu_ps(into[column + 3] + row, fourth);
    }
  }
#else
  const int64_t square_rows = 0;
  const int64_t square_columns = 0;
#endif
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < square_rows ? square_columns : 0; column < columns; ++column)
      into[column][row] = from[row][column];
  }
}

}  // namespace ringtune::cpu
