#include "core/report/prometheus.h"

#include <algorithm>
#include <array>

namespace ringtune {
namespace {

struct Metric {
  const char* name;
  const char* key;
  const char* help;
};

constexpr std::array kOfSummary{
    Metric{"steps_total", "steps", "Steps taken."},
    Metric{"planned_steps", "total_steps", "Steps in the whole run."},
    Metric{"skipped_steps_total", "skipped_steps", "Steps that were not finite, or overflowed."},
    Metric{"tokens_total", "tokens", "Tokens trained on, over all ranks."},
    Metric{"train_seconds_total", "train_seconds", "Time in steps."},
    Metric{"peak_memory_bytes", "peak_memory_bytes", "The most that tensors have taken."},
    Metric{"planned_memory_bytes", "planned_memory_bytes", "The most that they were planned to take."}};
constexpr std::array kOfCurves{
    Metric{"loss", "loss", "The last logged loss."},
    Metric{"grad_norm", "grad_norm", "The last logged gradient norm, before clipping."},
    Metric{"learning_rate", "learning_rate", "The last logged learning rate."},
    Metric{"tokens_per_second", "tokens_per_second", "Of the last logged step."}};
constexpr std::array kOfRanks{
    Metric{"rank_compute_seconds_total", "compute_seconds", "Time in a rank's own share of the steps."},
    Metric{"rank_waiting_seconds_total", "waiting_seconds", "Time in which a rank waited for the slowest."}};

std::string introduction(std::string_view name, std::string_view help) {
  return fmt::format("# HELP ringtune_{0} {1}\n# TYPE ringtune_{0} {2}\n", name, help,
                     name.ends_with("_total") ? "counter" : "gauge");
}

std::string sample(std::string_view name, std::string_view labels, double value) {
  return fmt::format("ringtune_{}{} {}\n", name, labels, value);
}

}  // namespace

std::string prometheus_metrics(const RunView& view) {
  std::string text = introduction("status", "1 for the state that the run is in.") +
                     sample("status", fmt::format("{{status={}}}", json_text(view.summary.at("status"))), 1);
  if (!view.has_begun()) return text;
  for (const auto& [name, key, help] : kOfSummary)
    text += introduction(name, help) + sample(name, "", view.summary.at(key).get<double>());
  for (const auto& [name, key, help] : kOfCurves) {
    if (const auto curve = view.curves.find(key);
        curve != view.curves.end() && !curve->second.points().empty())
      text += introduction(name, help) + sample(name, "", curve->second.last());
  }
  for (const auto& [key, curve] : view.curves) {
    std::string name = key;
    std::ranges::replace(name, '/', '_');
    if (name.starts_with("eval_") && !curve.points().empty())
      text += introduction(name, "Of the last evaluation.") + sample(name, "", curve.last());
  }
  for (const auto& [name, key, help] : kOfRanks) {
    text += introduction(name, help);
    for (int index = 0; const OrderedJson& rank : view.summary.at("ranks"))
      text += sample(name, fmt::format("{{rank=\"{}\"}}", index++), rank.at(key).get<double>());
  }
  return text;
}

}  // namespace ringtune
