#pragma once

#include <span>

#include "core/metrics/eval_sums.h"

namespace ringtune {

// These agree with scipy. Both are NaN when the expected or the predicted numbers are all the same.
double pearson_correlation(std::span<const RowOutcome> outcomes);
double spearman_correlation(std::span<const RowOutcome> outcomes);

}  // namespace ringtune
