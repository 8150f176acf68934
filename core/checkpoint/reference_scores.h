#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "core/ranks/communicator.h"
#include "core/support/folder_writer.h"

namespace ringtune {

// The reference model's two scores for each row, in the data's order. All ranks hold the same, and a
// checkpoint keeps them, so that each is computed once in a run.
struct ReferenceScores {
  using Table = std::vector<std::array<double, 2>>;
  static constexpr std::array<double, 2> kUnknown{NAN, NAN};

  ReferenceScores(int64_t train_rows, int64_t eval_rows)
      : train(train_rows, kUnknown), eval(eval_rows, kUnknown) {}

  void save(FolderWriter& writer) const;
  // Leaves `eval` as it is, unless the checkpoint is known to have the same rows for it.
  void load(const Path& checkpoint, bool has_same_eval_rows);
  // Collective. Gives all ranks rank 0's.
  void broadcast(Communicator& ranks);

  Table train;
  Table eval;
};

}  // namespace ringtune
