#pragma once

#include <span>

#include "core/report/run_view.h"

namespace ringtune {

// One for each colour of the style sheet.
inline constexpr size_t kMostComparedRuns = 8;

// A page with the runs' curves in common charts, their results, and the options in which they differ.
std::string comparison_page(std::span<const RunView> runs);

}  // namespace ringtune
