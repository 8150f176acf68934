#include "core/report/closing.h"

#include <algorithm>
#include <cerrno>

#include "core/checkpoint/output_folder.h"
#include "core/options/data_options.h"
#include "core/options/evaluation_options.h"
#include "core/options/output_options.h"
#include "core/options/peft_options.h"
#include "core/report/model_card.h"
#include "core/support/log.h"
#include "core/support/shell.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

void print_profile(const OrderedJson& profile, double step_seconds) {
  struct Op {
    std::string name;
    int64_t calls;
    double seconds;
  };
  std::vector<Op> ops{{"everything else", 0, step_seconds}};
  for (const auto& [name, time] : profile.items()) {
    ops.push_back({name, time.at("calls").get<int64_t>(), time.at("seconds").get<double>()});
    ops.front().seconds -= ops.back().seconds;
  }
  std::ranges::sort(ops, std::greater(), &Op::seconds);
  log::note(fmt::format("{:<22}{:>10}{:>11}{:>8}", "op, on rank 0", "calls", "seconds", "share"));
  for (const auto& [name, calls, seconds] : ops)
    log::note(
        fmt::format("{:<22}{:>10}{:>11.3f}{:>7.1f}%", name, calls, seconds, 100 * seconds / step_seconds));
}

// The suggested command predicts rows that the run has read, so that it works as it stands.
std::string next_command(const FrozenOptions& options, const OrderedJson& summary) {
  std::string command = for_bash(program_invocation_name) + " predict";
  const auto add = [&](std::string_view name, const std::string& value) {
    command += fmt::format(" --{}{}{}", name, value.starts_with('-') ? '=' : ' ', for_bash(value));
  };
  add(options.peft().use_peft ? "adapter" : "model_name_or_path", options.output().output_dir);
  add("predict_file",
      (options.data().eval_file.empty() ? options.data().train_file : options.data().eval_file).front());
  for (const char* name :
       {"text_column", "text_pair_column", "prompt_column", "messages_column", "cache_dir"}) {
    if (const auto value = summary.at("options").at(name).get<std::string>(); !value.empty())
      add(name, value);
  }
  if (options.data().encoding != DataOptions{}.encoding) add("encoding", options.data().encoding);
  return command;
}

}  // namespace

std::string scores_of(const OrderedJson& evaluation) {
  std::string text;
  for (const auto& [name, value] : evaluation.items()) {
    // The figures of a preference's tokens would crowd out those of its rewards.
    const bool is_detail = name == "eval_runtime" || name.starts_with("eval_log") || name == "eval_entropy" ||
                           name == "eval_mean_token_accuracy";
    if (value.is_number_float() && name.starts_with("eval_") && !is_detail)
      text += fmt::format("  {} {:.4f}", name, value.get<double>());
  }
  return text;
}

void print_closing(const FrozenOptions& options, const OrderedJson& summary) {
  const auto seconds = summary.at("train_seconds").get<double>();
  if (summary.contains("profile")) print_profile(summary.at("profile"), seconds);
  const auto skipped = summary.at("skipped_steps").get<int64_t>();
  const OrderedJson evaluation = evaluation_of_result(options, summary);
  log::note(fmt::format(
      "Trained {}{} in {}. The {}{} is in {}", count_of(summary.at("steps").get<int64_t>(), "step"),
      skipped > 0 ? fmt::format(" ({} skipped)", skipped) : "", format_duration(seconds),
      options.peft().use_peft ? "adapter" : "model",
      options.evaluation().load_best_model_at_end ? " of step " + evaluation.at("step").dump() : "",
      options.output().output_dir));
  log::note(fmt::format("Result: {:.0f} tokens/s  {} at the peak{}",
                        summary.at("tokens_per_second").get<double>(),
                        format_bytes(summary.at("peak_memory_bytes").get<int64_t>()), scores_of(evaluation)));
  log::note("Report: " + (Path(options.output().output_dir) / kReportFile).string());
  if (const Path events = options.output().events_folder(); !events.empty())
    log::note("Curves: tensorboard --logdir " + for_bash(events.string()));
  log::note("Next: " + next_command(options, summary));
}

}  // namespace ringtune
