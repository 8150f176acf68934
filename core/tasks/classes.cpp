#include "core/tasks/classes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/options/data_options.h"
#include "core/options/model_options.h"
#include "core/support/error.h"
#include "core/weights/training_record.h"

namespace ringtune {
namespace {

// Labels that have names in their file's metadata are never indices into a head with other names.
bool may_be_indices(std::span<const LabelUse> labels, const Classes& classes) {
  return classes.names == numbered("LABEL_", std::ssize(classes.names)) ||
         std::ranges::none_of(labels, [](const LabelUse& label) { return label.number >= 0; });
}

// If the metadata numbers the classes as the head does, other files may hold the bare numbers.
bool are_numbered_alike(std::span<const LabelUse> labels, const std::vector<std::string>& names) {
  return std::ranges::count_if(labels, [&](const LabelUse& label) {
           return label.number >= 0 && label.number < std::ssize(names) && names[label.number] == label.name;
         }) == std::ssize(names);
}

std::vector<std::string> wanted_names(std::span<const LabelUse> labels, const DataOptions& options) {
  if (options.labels.empty()) return classes_for(labels);
  if (options.labels.size() < 2 ||
      std::set(options.labels.begin(), options.labels.end()).size() < options.labels.size())
    reject("labels must list two or more classes, each once. Correct it, or leave it out.");
  return options.labels;
}

bool are_indices(std::span<const LabelUse> labels, const Classes& classes) {
  return classes.takes_indices && may_be_indices(labels, classes) &&
         are_all_among(labels, numbered("", std::ssize(classes.names)));
}

std::string some_of(std::span<const std::string> names) {
  constexpr size_t kShown = 5;
  return fmt::format("{}{}", fmt::join(names.first(std::min(names.size(), kShown)), ", "),
                     names.size() > kShown ? ", ..." : "");
}

}  // namespace

std::vector<int64_t> Classes::indices_of(std::span<const LabelUse> labels) const {
  const std::vector<std::string> indices = numbered("", std::ssize(names));
  if (are_all_among(labels, names) || !may_be_indices(labels, *this) || !are_all_among(labels, indices))
    return class_indices(labels, names);
  if (takes_indices) return class_indices(labels, indices);
  reject(
      "{}: the label \"{}\" is a number, and the head's classes are {}. Write their names, or pass "
      "--keep_head if the labels are their indices.",
      labels.front().place, labels.front().name, some_of(names));
}

std::optional<Classes> existing_classes(const TaskSetup& setup, std::string_view problem_type) {
  const std::optional<SavedHead> head =
      find_saved_head(setup.config, setup.model, setup.adapter, setup.record);
  if (!head || head->names.size() < 2 || !(head->problem_type.empty() || head->problem_type == problem_type))
    return std::nullopt;
  Classes classes{head->names, head->source};
  const TrainingRecord* record = setup.record;
  if (head->source == HeadSource::kAdapter && record != nullptr && !record->classes.empty())
    classes.names = record->classes;
  const bool is_unnamed = classes.names == numbered("LABEL_", std::ssize(classes.names));
  classes.takes_indices = is_unnamed || (record != nullptr && record->takes_indices) ||
                          setup.model_options.keep_head.value_or(false);
  return classes;
}

Classes classes_to_train(const std::optional<Classes>& existing, std::span<const LabelUse> labels,
                         const DataOptions& options, std::optional<bool> keep_head) {
  if (!existing) {
    if (keep_head.value_or(false))
      reject("keep_head: the model has no head for this task. Leave the option out.");
    Classes classes{.names = wanted_names(labels, options)};
    classes.takes_indices = are_numbered_alike(labels, classes.names);
    classes.remark =
        fmt::format("a new one for {} classes ({})", classes.names.size(), some_of(classes.names));
    return classes;
  }

  Classes classes = *existing;
  const std::string own = fmt::format("the {}'s own for {} classes ({})",
                                      classes.head == HeadSource::kAdapter ? "adapter" : "model",
                                      classes.names.size(), some_of(classes.names));
  // A pretrained head's outputs 0, 1, ... need not mean what the data's do.
  const bool may_match_indices = classes.head == HeadSource::kAdapter || keep_head.has_value();
  const bool is_as_listed = options.labels.empty() || options.labels == classes.names ||
                            (keep_head && std::set(options.labels.begin(), options.labels.end()) ==
                                              std::set(classes.names.begin(), classes.names.end()));
  const bool fits =
      is_as_listed && (are_all_among(labels, classes.names) ||
                       (may_match_indices && are_indices(labels, classes)) || !options.labels.empty());
  if (fits && keep_head.value_or(true)) {
    classes.remark = own + " is kept";
    return classes;
  }

  classes.names = wanted_names(labels, options);
  classes.takes_indices = are_numbered_alike(labels, classes.names);
  if (!keep_head.value_or(false)) {
    classes.head = HeadSource::kNew;
    classes.remark = fmt::format("a new one for {} classes ({}) replaces {}", classes.names.size(),
                                 some_of(classes.names), own);
  } else if (classes.names.size() == existing->names.size()) {
    classes.remark = fmt::format("{} is kept, and its outputs now stand for {}", own, some_of(classes.names));
  } else {
    reject("keep_head: the head is {}, and the data has {} ({}). Leave the option out to get a new head.",
           own, classes.names.size(), some_of(classes.names));
  }
  return classes;
}

}  // namespace ringtune
