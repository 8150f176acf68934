#pragma once

#include <map>
#include <string>

#include "core/report/curve.h"

// Charts as SVG, so that the report needs no script. Its style sheet colours them.
namespace ringtune {

// Draws the curves over the steps from 0 to `last_step`. Where points were joined, a band shows their range.
// Curve N has the class cN, and may be null.
std::string line_chart(const std::vector<const Curve*>& curves, int64_t last_step, bool starts_at_zero);

// Draws bars from 0 to the largest value. `counts` must not be empty.
std::string histogram(const std::map<int64_t, int64_t>& counts);

}  // namespace ringtune
