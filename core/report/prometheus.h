#pragma once

#include "core/report/run_view.h"

namespace ringtune {

// The run's figures in Prometheus's text format, version 0.0.4.
std::string prometheus_metrics(const RunView& view);

}  // namespace ringtune
