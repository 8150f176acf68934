#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "tests/kernels/harness/operands.h"

namespace ringtune {

// An op's output whose rows are followed by room, which the op must leave alone.
class RowsWithRoom {
 public:
  // The room is none, one element or whole vectors, by the number of rows.
  RowsWithRoom(Operands& operands, DType dtype, int64_t rows, int64_t width)
      : width_(width),
        stride_(width + rows % 4 / 2 * (rows % 2 == 0 ? 8 : 1)),
        array_(operands.output(dtype, rows * stride_)) {}

  const Array& array() const { return array_; }
  int64_t stride() const { return stride_; }

  Values values() const {
    Values own;
    for (int64_t index = 0; const double value : array_.values()) {
      if (index++ % stride_ < width_) {
        own.push_back(value);
      } else {
        EXPECT_TRUE(std::isnan(value)) << "the room was written to";
      }
    }
    return own;
  }

 private:
  int64_t width_;
  int64_t stride_;
  Array array_;
};

}  // namespace ringtune
