#include "launcher/read_options.h"

#include <fmt/ranges.h>

#include "core/data/sources/data_source.h"
#include "core/options/hand_over.h"
#include "core/options/parse.h"
#include "core/tasks/task_table.h"

namespace ringtune {
namespace {

// Null for auto, and after a fault.
const TaskType* task_named(const std::string& name, const char* option, const SettingMap& settings,
                           Faults& faults) {
  const TaskType* task = find_task(name);
  if (task == nullptr && !name.empty() && ascii_lower(name) != kAutoTask) {
    const Setting& setting = settings.at(option);
    faults.add(setting.line, fmt::format("{} is \"{}\", but must be {}, {}.", setting.place, name, kAutoTask,
                                         task_names()));
  }
  return task;
}

// Several tasks share each of peft's names, so lora_task_type only narrows the choice.
void check_task(Options& options, const SettingMap& settings, Faults& faults) {
  const TaskType* task = task_named(options.task, "task", settings, faults);
  const TaskType* of_peft = task_named(options.lora_task_type, "lora_task_type", settings, faults);
  if (task == nullptr) task = of_peft;
  options.task = task != nullptr ? task->name : kAutoTask;
  if (of_peft == nullptr || of_peft->hub.peft_task_type == task->hub.peft_task_type) return;
  const Setting& setting = settings.at("lora_task_type");
  if (options.flagged.contains("task") && !setting.is_flag()) {
    options.lora_task_type.clear();
  } else if (setting.is_flag() && !options.flagged.contains("task")) {
    options.task = of_peft->name;
  } else {
    faults.add(setting.line, fmt::format("{} contradicts the task {}, which has {}. Remove it.",
                                         setting.place, task->name, task->hub.peft_task_type));
  }
}

}  // namespace

Options read_options(std::span<const std::string> arguments, const CommandDefaults& defaults) {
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
