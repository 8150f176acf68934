#include "core/report/run_view.h"

#include <cmath>

namespace ringtune {

void RunView::add_metrics(const OrderedJson& line) {
  const auto step = line.at("step").get<int64_t>();
  for (const auto& [name, value] : line.items()) {
    if (value.is_number() || value.is_null())
      curves[name].add(step, value.is_null() ? NAN : value.get<double>());
  }
  if (line.contains("tokens"))
    curves["tokens_per_second"].add(step, curves["tokens"].last() / curves["step_seconds"].last());
}

}  // namespace ringtune
