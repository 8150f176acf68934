#include "core/report/run_view.h"

#include <cmath>
#include <fstream>

#include "core/support/ordered_json.h"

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

void RunView::read_metrics(const Path& file) {
  std::ifstream lines(file);
  for (std::string text; std::getline(lines, text);) {
    const OrderedJson line = parse_in_order(text);
    if (line.contains("step") && line["step"].is_number_integer()) add_metrics(line);
  }
}

}  // namespace ringtune
