#include <fmt/ranges.h>

#include <algorithm>

#include "core/metrics/class_scores.h"
#include "core/options/model_options.h"
#include "core/support/json.h"
#include "core/tasks/classes.h"
#include "core/tasks/cross_entropy_loss.h"
#include "core/tasks/sequence_task.h"
#include "core/weights/training_record.h"

namespace ringtune {
namespace {

// "card 6, refund 1. Always answering card gives an accuracy of 0.857."
std::string describe_counts(RowCounts rows) {
  constexpr size_t kShown = 100;
  std::ranges::sort(rows, {},
                    [](const auto& row) { return std::pair(-row.second, std::string_view(row.first)); });
  std::vector<std::string> shown;
  int64_t total = 0;
  for (const auto& [name, count] : rows) {
    if (shown.size() < kShown) shown.push_back(fmt::format("{} {}", name, count));
    total += count;
  }
  if (rows.size() > kShown) shown.push_back(fmt::format("and {} more classes", rows.size() - kShown));
  const auto& [largest, count] = rows.front();
  return fmt::format("{}. Always answering {} gives an accuracy of {:.3f}.", fmt::join(shown, ", "), largest,
                     static_cast<double>(count) / static_cast<double>(total));
}

// A row has one of several classes, and the loss is the cross-entropy of their softmax.
class Classification final : public SequenceTask {
 public:
  explicit Classification(const TaskSetup& setup)
      : SequenceTask(setup),
        options_(setup.data_options),
        keep_head_(setup.model_options.keep_head),
        trains_(setup.trains),
        existing_(existing_classes(setup)) {
    if (trains_) return;
    if (!existing_) reject_missing_head(setup.model_options, "picks one of several classes");
    classes_ = *existing_;
  }

  void take_labels(std::span<const LabelUse> labels, std::vector<std::string>& notes) override {
    if (trains_) {
      classes_ = classes_to_train(existing_, labels, options_, keep_head_);
      notes.push_back("Head: " + classes_.remark);
    }
    if (const std::string spellings = describe_spellings(labels, classes_.names); !spellings.empty())
      notes.push_back("Labels: " + spellings);
  }

  TaskData with_labels(Dataset rows, std::span<const LabelUse> labels) const override {
    return {std::move(rows), classes_.indices_of(labels)};
  }

  void describe(const TaskData& rows, std::vector<std::string>& notes) const override {
    notes.push_back("Rows by class: " + describe_counts(rows_by_output(rows)));
  }

  int64_t scores_per_target() const override { return std::ssize(classes_.names); }

  Tensor losses(Device& device, const Tensor& scores, const Targets& targets,
                const Tensor& gradient_scale) const override {
    return cross_entropy(device, scores, targets, gradient_scale);
  }

  std::vector<RowOutcome> outcomes(Device& device, const Tensor& scores,
                                   const Targets& targets) const override {
    return outcomes_of(device, targets.labels, scores.argmax(1));
  }

  std::vector<Metric> metric_names() const override {
    return {{"accuracy"}, {.name = "macro_f1", .other_name = "f1"}};
  }

  void add_metrics(const EvalSums& sums, OrderedJson& metrics) const override {
    const std::vector<std::string>& names = classes_.names;
    const ConfusionMatrix matrix(sums.outcomes, names.size());
    const ClassScores scores = score_classes(matrix.classes);
    metrics["eval_accuracy"] = scores.accuracy;
    metrics["eval_baseline_accuracy"] = scores.baseline_accuracy;
    metrics["eval_macro_f1"] = scores.macro_f1;
    metrics["eval_class_f1"] =
        by_name([&](size_t index) { return scores.f1[index] ? OrderedJson(*scores.f1[index]) : nullptr; });
    metrics["eval_class_rows"] = by_name([&](size_t index) { return matrix.classes[index].actual; });
    OrderedJson& confusions = metrics["eval_confusions"] = OrderedJson::array();
    for (const auto& [actual, predicted, rows] : matrix.commonest_confusions(10))
      confusions.push_back({{"label", names[actual]}, {"predicted", names[predicted]}, {"rows", rows}});
  }

  OrderedJson prediction(const Tensor& scores) const override {
    if (!scores.defined()) return {{"label", nullptr}, {"scores", nullptr}};
    const Tensor probabilities = scores.softmax(0);
    const std::span values(probabilities.const_data_ptr<float>(), classes_.names.size());
    return {{"label", classes_.names[std::ranges::max_element(values) - values.begin()]},
            {"scores", by_name([&](size_t index) { return as_number(values[index]); })}};
  }

  OrderedJson label_of(const Row& row) const override { return classes_.names[row.label]; }

  std::span<const std::string> output_names() const override { return classes_.names; }

  RowCounts rows_by_output(const TaskData& rows) const override {
    RowCounts counts;
    for (const std::string& name : classes_.names) counts.emplace_back(name, 0);
    for (int64_t index = 0; index < rows.size(); ++index) counts.at(rows.row(index).label).second += 1;
    return counts;
  }

  void add_to_record(TrainingRecord& record) const override {
    record.classes = classes_.names;
    record.takes_indices = classes_.takes_indices;
  }

  void add_to_config(Json& config) const override {
    describe_head(config, classes_.names, kOneOfManyProblem);
  }

 protected:
  HeadSource head_source() const override { return classes_.head; }

 private:
  // An object with an entry for each class. They are appended, since inserting would search all earlier
  // names.
  OrderedJson by_name(const auto& value_of) const {
    OrderedJson::object_t object;
    object.reserve(classes_.names.size());
    for (size_t index = 0; index < classes_.names.size(); ++index)
      object.emplace_back(classes_.names[index], value_of(index));
    return object;
  }

  const DataOptions& options_;
  std::optional<bool> keep_head_;
  bool trains_;
  std::optional<Classes> existing_;
  Classes classes_;
};

}  // namespace

extern const TaskType kClassification{
    .name = "classification",
    .purpose = "classification",
    .rows = {RowFormat::kLabelledText},
    .hub = {.peft_task_type = "SEQ_CLS",
            .architecture = "ForSequenceClassification",
            .auto_class = "SequenceClassification",
            .pipeline_tag = "text-classification",
            .imports = "import json\n",
            .set_up =
                "labels = json.load(open(f\"{folder}/ringtune.json\", encoding=\"utf-8\"))[\"labels\"]\n",
            .base_arguments = "    id2label=dict(enumerate(labels)),\n    ignore_mismatched_sizes=True,\n"},
    .create = create_task<Classification>};

}  // namespace ringtune
