#include "core/tasks/task_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/support/words.h"

namespace ringtune {
namespace {

const TaskType* first_that(const auto& holds) {
  const auto found = std::ranges::find_if(task_types(), [&](const TaskType* type) { return holds(*type); });
  return found == task_types().end() ? nullptr : *found;
}

std::string one_of(const std::vector<std::string_view>& names) {
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

}  // namespace

extern const TaskType kCausalLm, kClassification, kMultiLabel, kRegression, kSeq2Seq, kDpo, kOrpo, kCpo, kKto,
    kReward;

std::span<const TaskType* const> task_types() {
  // Of the tasks that share a format of rows or an architecture, the first is the usual one.
  static constexpr std::array kTable{&kCausalLm, &kClassification, &kMultiLabel, &kRegression, &kSeq2Seq,
                                     &kDpo,      &kOrpo,           &kCpo,        &kKto,        &kReward};
  return kTable;
}

const TaskType* find_task(std::string_view name) {
  return first_that([wanted = ascii_lower(name)](const TaskType& type) {
    return type.name == wanted || ascii_lower(type.hub.peft_task_type) == wanted;
  });
}

const TaskType& task_for_rows(RowFormat format) {
  return *first_that([&](const TaskType& type) { return type.rows.format == format; });
}

const TaskType& generating_task(ModelKind kind) {
  return *first_that([&](const TaskType& type) { return type.generates_text && type.only_for == kind; });
}

const TaskType& task_that_scores_answers() {
  return *first_that([](const TaskType& type) { return type.rows.scores_whole_texts; });
}

const TaskType& task_of_head(std::string_view problem_type) {
  const TaskType* fitting =
      first_that([&](const TaskType& type) { return type.problem_type == problem_type; });
  return fitting != nullptr && !problem_type.empty() ? *fitting : task_for_rows(RowFormat::kLabelledText);
}

std::string task_names(std::optional<ModelKind> kind) {
  std::vector<std::string_view> names;
  for (const TaskType* type : task_types()) {
    if (!kind || type->only_for.value_or(*kind) == kind) names.push_back(type->name);
  }
  return one_of(names);
}

std::string peft_task_types() {
  std::vector<std::string_view> names;
  for (const TaskType* type : task_types()) {
    if (find_task(type->hub.peft_task_type) == type) names.push_back(type->hub.peft_task_type);
  }
  return one_of(names);
}

}  // namespace ringtune
