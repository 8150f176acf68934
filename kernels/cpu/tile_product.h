#pragma once

#include <cstdint>

namespace ringtune::cpu {

// Row-major.
struct Matrix {
  float* data;
  int64_t stride;

  float* operator[](int64_t row) const { return data + row * stride; }
  Matrix from(int64_t row, int64_t column = 0) const { return {data + row * stride + column, stride}; }
};

// result = left * right, or with `adds` +=.
struct TileProduct {
  Matrix result;
  Matrix left;
  Matrix right;
  int64_t rows;
  int64_t inner;
  int64_t columns;
  bool adds = false;
};

}  // namespace ringtune::cpu
