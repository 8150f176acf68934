#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/data/labels.h"
#include "core/tasks/saved_head.h"
#include "core/tasks/task.h"

namespace ringtune {

// Which head a classifier gets, and what its outputs are called.
struct Classes {
  std::vector<std::string> names;
  HeadSource head = HeadSource::kNew;
  bool takes_indices = false;  // whether the labels 0, 1, ... may stand for the names
  std::string remark;          // what the user should know of the choice

  // Rejects a label that is none of the classes.
  std::vector<int64_t> indices_of(std::span<const LabelUse> labels) const;
};

// The classes of the adapter's head, or else of the base model's, unless it is for another problem.
std::optional<Classes> existing_classes(const TaskSetup& setup, std::string_view problem_type);

// Keeps the existing head when the labels are its own or the user asks. Otherwise it makes a new one.
Classes classes_to_train(const std::optional<Classes>& existing, std::span<const LabelUse> labels,
                         const DataOptions& options, std::optional<bool> keep_head);

}  // namespace ringtune
