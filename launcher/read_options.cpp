#include "launcher/read_options.h"

#include <fmt/ranges.h>

#include "core/data/sources/data_source.h"
#include "core/options/hand_over.h"
#include "core/options/parse.h"
#include "core/tasks/task_table.h"

namespace ringtune {
namespace {

void check_task(Options& options, const SettingMap& settings, Faults& faults) {
  if (ascii_lower(options.task) == kAutoTask) {
    options.task = kAutoTask;
  } else if (const TaskType* task = find_task(options.task)) {
    options.task = task->name;
  } else {
    const Setting& setting = settings.at("task");
    faults.add(setting.line, fmt::format("{} is \"{}\", but must be {}, {}.", setting.place, options.task,
                                         kAutoTask, task_names()));
  }
}

}  // namespace

Options read_options(std::span<const std::string> arguments, Defaults defaults) {
  return parse_options(
      arguments, defaults,
      [](Options& options, const SettingMap& settings, IgnoredNote& ignored, Faults& faults) {
        settle_data_source(options, settings, ignored, faults);
        check_task(options, settings, faults);
      });
}

void set_aside_slurm_options(Options& options, bool plans) {
  if (options.dry_run)
    reject("dry_run is only for submit. `ringtune plan` checks a job without training it.");
  if (plans && !options.gpu.empty()) return;
  if (const std::vector<std::string> names = reset_slurm_options(options); !names.empty())
    options.notes.push_back(
        fmt::format("Ignored, since only submit and plan --gpu read them: {}.", fmt::join(names, ", ")));
}

}  // namespace ringtune
