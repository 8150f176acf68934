#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/metrics/eval_sums.h"

namespace ringtune {

// The counts of rows that one class's scores are computed from.
struct ClassCounts {
  int64_t correct = 0;
  int64_t predicted = 0;
  int64_t actual = 0;
};

// Counts rows by their class and by the class that was predicted for them.
class ConfusionMatrix {
 public:
  struct Confusion {
    size_t actual;
    size_t predicted;
    int64_t rows;
  };

  ConfusionMatrix(std::span<const RowOutcome> outcomes, size_t class_count);

  std::vector<Confusion> commonest_confusions(size_t most) const;

  std::vector<ClassCounts> classes;

 private:
  std::map<std::pair<size_t, size_t>, int64_t> wrong_rows_;
};

struct ClassScores {
  double accuracy = 0;
  double baseline_accuracy = 0;           // of always answering the largest class
  double macro_f1 = 0;                    // over the classes that have an F1
  std::vector<std::optional<double>> f1;  // none for a class that neither occurs nor is predicted
};

// The scores are scikit-learn's. Without any row, the three numbers are 0.
ClassScores score_classes(std::span<const ClassCounts> counts);
// It is 0 when all rows have one class, or are all predicted to.
double matthews_correlation(std::span<const ClassCounts> counts);

}  // namespace ringtune
