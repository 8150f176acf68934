#include "core/metrics/correlation.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ringtune {
namespace {

// Equal numbers share the mean of their ranks.
void replace_by_ranks(std::vector<RowOutcome>& rows, double RowOutcome::* side) {
  std::ranges::sort(rows, {}, side);
  for (auto first = rows.begin(); first != rows.end();) {
    const auto end = std::ranges::upper_bound(first, rows.end(), (*first).*side, {}, side);
    const double rank = static_cast<double>((first - rows.begin()) + (end - rows.begin())) / 2;
    for (; first != end; ++first) (*first).*side = rank;
  }
}

}  // namespace

double pearson_correlation(std::span<const RowOutcome> outcomes) {
  // A running mean is exact for equal numbers, whose deviations must come out as 0.
  RowOutcome mean{};
  for (double count = 0; const RowOutcome& row : outcomes) {
    count += 1;
    mean.expected += (row.expected - mean.expected) / count;
    mean.predicted += (row.predicted - mean.predicted) / count;
  }
  double products = 0;
  RowOutcome squares{};
  for (const RowOutcome& row : outcomes) {
    const RowOutcome deviation{row.expected - mean.expected, row.predicted - mean.predicted};
    products += deviation.expected * deviation.predicted;
    squares.expected += deviation.expected * deviation.expected;
    squares.predicted += deviation.predicted * deviation.predicted;
  }
  if (squares.expected == 0 || squares.predicted == 0) return NAN;
  return std::clamp(products / std::sqrt(squares.expected * squares.predicted), -1.0, 1.0);
}

double spearman_correlation(std::span<const RowOutcome> outcomes) {
  // NaN cannot be sorted.
  if (std::ranges::any_of(outcomes, [](const RowOutcome& row) { return std::isnan(row.predicted); }))
    return NAN;
  std::vector<RowOutcome> ranks(outcomes.begin(), outcomes.end());
  replace_by_ranks(ranks, &RowOutcome::expected);
  replace_by_ranks(ranks, &RowOutcome::predicted);
  return pearson_correlation(ranks);
}

}  // namespace ringtune
