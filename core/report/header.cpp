#include "core/report/header.h"

#include <fmt/ranges.h>

#include <set>

#include "core/options/batch_options.h"
#include "core/options/data_options.h"
#include "core/options/device_options.h"
#include "core/options/model_options.h"
#include "core/options/peft_options.h"
#include "core/support/log.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

const char* weights_of(const FrozenOptions& options, bool is_base_quantised) {
  if (is_base_quantised)
    return options.peft().load_in_4bit ? "the checkpoint's 4 bits" : "the checkpoint's 4 bits, expanded";
  if (!options.peft().load_in_4bit) return "unquantised weights";
  return options.peft().bnb_4bit_use_double_quant ? "NF4, double quantisation" : "NF4";
}

const char* precision_of(const FrozenOptions& options) {
  if (options.device().dtype == Precision::kFloat16) return "float16";
  return options.device().dtype == Precision::kBfloat16 ? "bfloat16" : "float32";
}

std::string placement_of(const RunFacts& facts) {
  std::set<std::string> hosts;
  std::set<std::string> devices;
  for (const RankFacts& rank : facts.ranks) {
    hosts.insert(rank.host);
    devices.insert(facts.options.device().device == DeviceChoice::kCpu
                       ? fmt::format("{} with {}", rank.device, count_of(rank.threads, "thread"))
                       : rank.device);
  }
  return fmt::format("{} on {}: {}", facts.ranks.size(), count_of(std::ssize(hosts), "host"),
                     fmt::join(devices, ", "));
}

}  // namespace

std::string method_of(const FrozenOptions& options, bool is_base_quantised) {
  if (!options.peft().use_peft) return "full fine-tuning";
  const char* weights = weights_of(options, is_base_quantised);
  return fmt::format(
      "{}, rank {}, alpha {}",
      options.peft().load_in_4bit ? fmt::format("QLoRA ({})", weights) : fmt::format("LoRA on {}", weights),
      options.peft().lora_r, options.peft().lora_alpha);
}

std::vector<std::pair<std::string, std::string>> header_of(const RunFacts& facts) {
  const FrozenOptions& options = facts.options;
  const bool trains = facts.total_steps > 0;
  std::vector<std::pair<std::string, std::string>> lines;
  lines.emplace_back(
      "Model",
      fmt::format("{} for {}{}{}", options.model().model_name_or_path, facts.task->name,
                  options.model().random_init ? ", with random weights" : "",
                  options.model().adapter.empty() ? "" : ", from the adapter in " + options.model().adapter));
  if (trains) {
    lines.emplace_back(
        "Method", fmt::format("{}, {} trained values, {}{}", method_of(options, facts.is_base_quantised),
                              facts.trained_values, precision_of(options),
                              options.device().dtype == Precision::kFloat16 ? " with loss scaling" : ""));
    const std::vector<std::string> defaults = options.defaults_that_differ_from_trl();
    if (!defaults.empty()) lines.emplace_back("Defaults", fmt::format("{}", fmt::join(defaults, ", ")));
  } else {
    lines.emplace_back("Base", fmt::format("{}, computed in {}", weights_of(options, facts.is_base_quantised),
                                           precision_of(options)));
  }
  lines.emplace_back("Ranks", placement_of(facts));
  if (const int64_t batch = options.batch().global_batch_size.value_or(0); trains) {
    const int64_t ranks = std::ssize(facts.ranks);
    lines.emplace_back(
        "Steps",
        fmt::format("{} of {}{}", facts.total_steps, count_of(batch, options.data().packing ? "pack" : "row"),
                    ranks > 1 ? fmt::format(", about {} for each rank", divide_up(batch, ranks)) : ""));
  }
  lines.emplace_back("Plan", facts.plan_description);
  std::set<std::string> shown{facts.plan_description};
  for (size_t rank = 0; rank < facts.ranks.size() && shown.size() < 4; ++rank) {
    if (shown.insert(facts.ranks[rank].plan).second)
      lines.emplace_back(fmt::format("Plan of rank {}", rank), facts.ranks[rank].plan);
  }
  return lines;
}

void print_header(const RunFacts& facts) {
  for (const auto& [title, text] : header_of(facts)) log::note(fmt::format("{}: {}", title, text));
}

}  // namespace ringtune
