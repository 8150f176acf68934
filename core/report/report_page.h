#pragma once

#include "core/report/run_view.h"

namespace ringtune {

// One file, which loads nothing and runs no script. Until the run ends, it asks to be loaded again.
std::string report_page(const RunView& view);

}  // namespace ringtune
