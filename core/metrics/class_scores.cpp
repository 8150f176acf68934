#include "core/metrics/class_scores.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace ringtune {

ConfusionMatrix::ConfusionMatrix(std::span<const RowOutcome> outcomes, size_t class_count)
    : classes(class_count) {
  for (const RowOutcome& row : outcomes) {
    const auto actual = static_cast<size_t>(row.expected);
    const auto predicted = static_cast<size_t>(row.predicted);
    classes.at(actual).actual += 1;
    classes.at(predicted).predicted += 1;
    (actual == predicted ? classes[actual].correct : wrong_rows_[{actual, predicted}]) += 1;
  }
}

std::vector<ConfusionMatrix::Confusion> ConfusionMatrix::commonest_confusions(size_t most) const {
  std::vector<Confusion> found;
  found.reserve(wrong_rows_.size());
  for (const auto& [pair, rows] : wrong_rows_) found.push_back({pair.first, pair.second, rows});
  std::ranges::sort(found, {},
                    [](const Confusion& one) { return std::tuple(-one.rows, one.actual, one.predicted); });
  found.resize(std::min(found.size(), most));
  return found;
}

ClassScores score_classes(std::span<const ClassCounts> counts) {
  ClassScores scores;
  int64_t correct = 0;
  int64_t rows = 0;
  int64_t scored_classes = 0;
  double f1_sum = 0;
  for (const ClassCounts& count : counts) {
    correct += count.correct;
    rows += count.actual;
    std::optional<double>& f1 = scores.f1.emplace_back();
    if (count.predicted + count.actual == 0) continue;
    f1 = 2 * static_cast<double>(count.correct) / static_cast<double>(count.predicted + count.actual);
    f1_sum += *f1;
    ++scored_classes;
  }
  if (rows > 0) {
    scores.accuracy = static_cast<double>(correct) / static_cast<double>(rows);
    const int64_t largest = std::ranges::max(counts, {}, &ClassCounts::actual).actual;
    scores.baseline_accuracy = static_cast<double>(largest) / static_cast<double>(rows);
    scores.macro_f1 = f1_sum / static_cast<double>(scored_classes);
  }
  return scores;
}

double matthews_correlation(std::span<const ClassCounts> counts) {
  double rows = 0;
  for (const ClassCounts& count : counts) rows += static_cast<double>(count.actual);
  double covariance = 0;
  double of_predicted = 0;
  double of_actual = 0;
  for (const ClassCounts& count : counts) {
    const auto predicted = static_cast<double>(count.predicted);
    const auto actual = static_cast<double>(count.actual);
    covariance += static_cast<double>(count.correct) * rows - predicted * actual;
    of_predicted += predicted * (rows - predicted);
    of_actual += actual * (rows - actual);
  }
  return of_predicted * of_actual > 0 ? covariance / std::sqrt(of_predicted * of_actual) : 0;
}

}  // namespace ringtune
