#pragma once

#include "core/report/run_view.h"

namespace ringtune {

// In Prometheus's text format, version 0.0.4.
std::string prometheus_metrics(const RunView& view);

}  // namespace ringtune
