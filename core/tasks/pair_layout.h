#pragma once

#include "core/tasks/task.h"

namespace ringtune {

// Lays a row's one or two texts into one sequence, with their prompt once where the model allows that.
class PairLayout {
 public:
  explicit PairLayout(const TaskSetup& setup);

  bool allows_dropout() const { return has_dropout_; }
  // The example has no targets yet.
  Example example_of(const Row& row) const;
  RowSize size_of(const Row& row, int64_t targets) const;

 private:
  int64_t shared_tokens(const Row& row) const;

  bool has_dropout_;
  bool is_recurrent_;
  int64_t short_positions_;
};

}  // namespace ringtune
