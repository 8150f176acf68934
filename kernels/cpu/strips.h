#pragma once

#include <algorithm>

#include "kernels/ops/dtype.h"

namespace ringtune::cpu {

// Cuts a product's columns into strips of whole panels. They are even in number and differ by at most one
// panel, so that threads end together.
class Strips {
 public:
  static constexpr int64_t kPanelColumns = 16;

  Strips(int64_t columns, int64_t widest)
      : columns_(columns),
        panels_(divide_up(columns, kPanelColumns)),
        count_(std::min(panels_, 2 * divide_up(columns, 2 * widest))) {}

  int64_t count() const { return count_; }
  int64_t start(int64_t strip) const {
    return std::min(divide_up(strip * panels_, count_) * kPanelColumns, columns_);
  }
  int64_t width(int64_t strip) const { return start(strip + 1) - start(strip); }

 private:
  int64_t columns_;
  int64_t panels_;
  int64_t count_;
};

}  // namespace ringtune::cpu
