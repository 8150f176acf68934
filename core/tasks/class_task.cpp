#include "core/tasks/class_task.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/options/model_options.h"
#include "core/support/numbers.h"
#include "core/support/words.h"
#include "core/weights/training_record.h"

namespace ringtune {
namespace {

constexpr size_t kClassesShown = 100;

// Entries such as "refund=5", or a number for each class in turn. A class that is not named has 1.
std::vector<float> given_weights(const std::vector<std::string>& entries,
                                 std::span<const std::string> classes) {
  constexpr double kLargest = 1e6;
  std::vector<float> weights(classes.size(), 1);
  std::vector<bool> is_given(classes.size());
  for (size_t index = 0; const std::string& entry : entries) {
    const size_t sign = entry.rfind('=');
    const double weight = parse_exactly<double>(entry.substr(sign + 1)).value_or(0);
    if (std::isnan(weight) || weight < 1 / kLargest || weight > kLargest ||
        (sign == std::string::npos && entries.size() != classes.size())) {
      reject(
          "class_weights has \"{}\". Give balanced alone, entries such as {}=2.5, or a number for each of "
          "the {} classes. A weight is from 0.000001 to 1000000.",
          entry, classes.front(), classes.size());
    }
    const size_t own =
        sign == std::string::npos
            ? index
            : class_indices(std::array{LabelUse{entry.substr(0, sign), "class_weights", 1}}, classes).front();
    if (is_given[own]) reject("class_weights has two weights for \"{}\". Keep one.", classes[own]);
    is_given[own] = true;
    weights[own] = static_cast<float>(weight);
    ++index;
  }
  return weights;
}

}  // namespace

ClassTask::ClassTask(const TaskSetup& setup, std::string_view problem_type, std::string_view purpose)
    : SequenceTask(setup),
      data_options_(setup.data_options),
      options_(setup.model_options),
      problem_type_(problem_type),
      trains_(setup.trains),
      existing_(existing_classes(setup, problem_type)) {
  if (trains_) return;
  if (!existing_) reject_missing_head(options_, purpose);
  classes_ = *existing_;
}

void ClassTask::take_labels(std::span<const LabelUse> labels, std::vector<std::string>& notes) {
  if (trains_) {
    classes_ = classes_to_train(existing_, labels, data_options_, options_.keep_head);
    notes.push_back("Head: " + classes_.remark);
  }
  if (const std::string spellings = describe_spellings(labels, classes_.names); !spellings.empty())
    notes.push_back("Labels: " + spellings);
}

void ClassTask::add_to_record(TrainingRecord& record) const {
  record.classes = classes_.names;
  record.takes_indices = classes_.takes_indices;
}

void ClassTask::choose_weights(const RowCounts& rows, const std::function<double(double)>& balanced,
                               std::vector<std::string>& notes) {
  const std::vector<std::string>& entries = options_.class_weights;
  if (entries.empty()) return;
  if (entries.size() == 1 && ascii_lower(entries.front()) == "balanced") {
    for (const auto& [name, count] : rows)
      weights_.push_back(count > 0 ? static_cast<float>(balanced(static_cast<double>(count))) : 1);
  } else {
    weights_ = given_weights(entries, classes_.names);
  }
  std::vector<std::string> shown(std::min(weights_.size(), kClassesShown));
  for (size_t index = 0; index < shown.size(); ++index)
    shown[index] = fmt::format("{} {:.3g}", classes_.names[index], weights_[index]);
  notes.push_back(fmt::format("Class weights: {}{}", fmt::join(shown, ", "),
                              shown.size() < weights_.size() ? ", ..." : ""));
}

RowCounts ClassTask::no_rows() const {
  RowCounts counts;
  for (const std::string& name : classes_.names) counts.emplace_back(name, 0);
  return counts;
}

std::string ClassTask::describe_counts(RowCounts rows) {
  std::ranges::sort(rows, {},
                    [](const auto& row) { return std::pair(-row.second, std::string_view(row.first)); });
  std::vector<std::string> shown;
  for (const auto& [name, count] : std::span(rows).first(std::min(rows.size(), kClassesShown)))
    shown.push_back(fmt::format("{} {}", name, count));
  if (rows.size() > kClassesShown)
    shown.push_back(fmt::format("and {} more classes", rows.size() - kClassesShown));
  return fmt::to_string(fmt::join(shown, ", "));
}

void ClassTask::add_class_metrics(std::span<const ClassCounts> counts, OrderedJson& metrics) const {
  const auto share = [](int64_t part, int64_t whole) {
    return whole > 0 ? OrderedJson(static_cast<double>(part) / static_cast<double>(whole)) : nullptr;
  };
  const ClassScores scores = score_classes(counts);
  metrics["eval_macro_f1"] = scores.macro_f1;
  metrics["eval_class_f1"] =
      by_name([&](size_t index) { return scores.f1[index] ? OrderedJson(*scores.f1[index]) : nullptr; });
  metrics["eval_class_precision"] =
      by_name([&](size_t index) { return share(counts[index].correct, counts[index].predicted); });
  metrics["eval_class_recall"] =
      by_name([&](size_t index) { return share(counts[index].correct, counts[index].actual); });
  metrics["eval_class_rows"] = by_name([&](size_t index) { return counts[index].actual; });
}

}  // namespace ringtune
