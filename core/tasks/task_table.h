#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/tasks/task_type.h"

namespace ringtune {

std::span<const TaskType* const> task_types();

// Finds a task by its name or by peft's, in any letter case. Returns null when there is none.
const TaskType* find_task(std::string_view name);

// The usual task for rows of this format.
const TaskType& task_for_rows(RowFormat format);

// The task in which a model of this kind generates text.
const TaskType& generating_task(ModelKind kind);

// The task of a sequence head that learns from pairs.
const TaskType& task_that_scores_answers();

// The task of a sequence head with this problem_type, which may be empty.
const TaskType& task_of_head(std::string_view problem_type);

// Lists the tasks as "a, b or c". With a kind, it lists only those that suit it.
std::string task_names(std::optional<ModelKind> kind = std::nullopt);

// Lists peft's names for the tasks in the same way.
std::string peft_task_types();

}  // namespace ringtune
