#pragma once

#include "core/data/store/dataset.h"

namespace ringtune {

// Rows whose labels, if they have any, are the indices of the head's outputs, or of the task's sets of them.
struct TaskData {
  Dataset rows;
  std::vector<int64_t> class_of_label;
  std::vector<int64_t> stratum_of_label = class_of_label;  // eval_split takes its share of each

  int64_t size() const { return rows.size(); }
  Row row(int64_t index) const {
    Row found = rows.row(index);
    if (found.label >= 0) found.label = class_of_label[found.label];
    return found;
  }
};

}  // namespace ringtune
