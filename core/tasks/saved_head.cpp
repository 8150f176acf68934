#include "core/tasks/saved_head.h"

#include <algorithm>
#include <set>

#include "core/support/json.h"
#include "core/weights/adapter.h"
#include "core/weights/training_record.h"

namespace ringtune {
namespace {

constexpr int64_t kMostClasses = 1'000'000;

std::vector<std::string> names_in(const JsonFields& config, const Model::Traits& traits) {
  const JsonFields by_index = config.child("id2label");
  if (by_index.json().empty()) {
    const int64_t count = config.get("num_labels", config.get("_num_labels", traits.default_labels));
    if (count < 1 || count > kMostClasses)
      config.reject_value("num_labels", fmt::format("from 1 to {}", kMostClasses));
    return numbered("LABEL_", count);
  }
  std::vector<std::string> names = numbered("", std::ssize(by_index.json()));
  for (std::string& name : names) {
    const bool is_number = by_index.has(name) && by_index.json()[name].is_number_integer();
    name = is_number ? by_index.json()[name].dump() : by_index.require<std::string>(name);
  }
  if (std::set(names.begin(), names.end()).size() != names.size())
    config.reject_value("id2label", "a different name for each class");
  return names;
}

}  // namespace

std::vector<std::string> numbered(std::string_view prefix, int64_t count) {
  std::vector<std::string> names(count);
  for (int64_t index = 0; index < count; ++index) names[index] = fmt::format("{}{}", prefix, index);
  return names;
}

bool has_sequence_head(const JsonFields& config) {
  const Json names = config.json().value("architectures", Json());
  return std::ranges::any_of(names, [](const Json& name) {
    return name.is_string() && name.get<std::string>().ends_with("ForSequenceClassification");
  });
}

std::optional<SavedHead> find_saved_head(const JsonFields& config, const Model::Traits& traits,
                                         const SavedAdapter* adapter, const TrainingRecord* record) {
  SavedHead head{HeadSource::kBase};
  if (has_sequence_head(config)) head.names = names_in(config, traits);
  const auto shape = adapter != nullptr ? adapter->shape_of(traits.head_matrix) : std::nullopt;
  if (shape && shape->size() == 2) {
    head.source = HeadSource::kAdapter;
    if (std::ssize(head.names) != shape->front())
      head.names = numbered("LABEL_", std::min(shape->front(), kMostClasses));
    if (record != nullptr && !record->classes.empty())
      head.problem_type = record->threshold ? kMultiLabelProblem : kOneOfManyProblem;
  } else {
    head.problem_type = config.get<std::string>("problem_type", "");
  }
  if (head.names.size() == 1 && head.problem_type.empty()) head.problem_type = kRegressionProblem;
  return head.names.empty() ? std::nullopt : std::optional(head);
}

}  // namespace ringtune
