#pragma once

#include "core/report/run_view.h"

namespace ringtune {

// The report is one file, which loads nothing and runs no script. Until the run ends, it reloads itself.
std::string report_page(const RunView& view);

}  // namespace ringtune
