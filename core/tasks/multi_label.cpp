#include <ATen/ops/softplus.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/data/label_set.h"
#include "core/options/model_options.h"
#include "core/tasks/class_task.h"
#include "core/tasks/hub_names.h"
#include "core/weights/training_record.h"

namespace ringtune {
namespace {

// In a RowOutcome: a label that was predicted and not expected, or the reverse.
constexpr double kAbsent = -1;

// The single labels in the data's sets of them.
std::vector<LabelUse> members_in(std::span<const LabelUse> sets) {
  std::vector<LabelUse> labels;
  std::map<std::string, size_t> index_of;
  for (const LabelUse& set : sets) {
    for (const std::string& name : members_of(set.name)) {
      const auto [entry, is_new] = index_of.try_emplace(name, labels.size());
      if (is_new) labels.push_back({name, set.place});
      labels[entry->second].rows += set.rows;
      if (name == set.name) labels[entry->second].number = set.number;
    }
  }
  return labels;
}

// A row has any number of the classes. The loss is the mean of each one's binary cross-entropy.
class MultiLabel final : public ClassTask {
 public:
  explicit MultiLabel(const TaskSetup& setup)
      : ClassTask(setup, kMultiLabelProblem, "gives several labels"),
        threshold_(setup.model_options.threshold.value_or(0.5)) {}

  void take_labels(std::span<const LabelUse> sets, std::vector<std::string>& notes) override {
    ClassTask::take_labels(members_in(sets), notes);
  }

  TaskData with_labels(Dataset rows, std::span<const LabelUse> sets) override {
    const std::vector<LabelUse> labels = members_in(sets);
    const std::vector<int64_t> indices = classes().indices_of(labels);
    std::map<std::string, int64_t> class_of;
    for (size_t index = 0; index < labels.size(); ++index) class_of[labels[index].name] = indices[index];
    // Many sets are rare, so they would make poor strata.
    TaskData data{std::move(rows), {}, std::vector<int64_t>(sets.size())};
    for (const LabelUse& set : sets) {
      data.class_of_label.push_back(std::ssize(sets_));
      std::set<int64_t> own;
      for (const std::string& name : members_of(set.name)) own.insert(class_of.at(name));
      sets_.emplace_back(own.begin(), own.end());
    }
    return data;
  }

  void take_training_rows(const TaskData& rows, std::vector<std::string>& notes) override {
    const RowCounts counts = rows_by_output(rows);
    notes.push_back("Rows by label: " + describe_counts(counts));
    const auto total = static_cast<double>(rows.size());
    choose_weights(counts, [&](double own) { return std::max(total - own, 1.0) / own; }, notes);
  }

  Example example_of(const Row& row) const override {
    Example example = ClassTask::example_of(row);
    example.values.resize(scores_per_target());
    if (row.label < 0) return example;
    for (const int64_t index : sets_[row.label]) example.values[index] = 1;
    return example;
  }

  Tensor losses(Device& /*device*/, const Tensor& scores, const Targets& targets,
                const Tensor& gradient_scale) const override {
    return binary_cross_entropy(scores, targets.values, targets.values, gradient_scale);
  }

  std::vector<RowOutcome> outcomes(Device& device, const Tensor& scores,
                                   const Targets& targets) const override {
    std::vector<RowOutcome> found;
    for (int64_t cell = 0; const auto& [expected, score] :
                           outcomes_of(device, targets.values, scores.to(at::kFloat).sigmoid())) {
      const auto own = static_cast<double>(cell++ % scores_per_target());
      if (expected > 0 || score >= threshold_)
        found.push_back({expected > 0 ? own : kAbsent, score >= threshold_ ? own : kAbsent});
    }
    return found;
  }

  std::vector<Metric> metric_names() const override {
    return {{.name = "micro_f1", .other_name = "f1"}, {"macro_f1"}};
  }

  void add_metrics(const EvalSums& sums, OrderedJson& metrics) const override {
    std::vector<ClassCounts> counts(scores_per_target());
    ClassCounts all;
    for (const auto& [expected, predicted] : sums.outcomes) {
      for (ClassCounts* count : {&counts[static_cast<size_t>(std::max(expected, predicted))], &all}) {
        count->correct += expected == predicted ? 1 : 0;
        count->predicted += predicted != kAbsent ? 1 : 0;
        count->actual += expected != kAbsent ? 1 : 0;
      }
    }
    metrics["eval_micro_f1"] = score_classes({&all, 1}).macro_f1;
    add_class_metrics(counts, metrics);
  }

  OrderedJson prediction(const Tensor& scores) const override {
    if (!scores.defined()) return {{"labels", nullptr}, {"scores", nullptr}};
    const Tensor probabilities = scores.sigmoid();
    const std::span values(probabilities.const_data_ptr<float>(), classes().names.size());
    OrderedJson labels = OrderedJson::array();
    for (size_t index = 0; index < values.size(); ++index) {
      if (values[index] >= threshold_) labels.push_back(classes().names[index]);
    }
    return {{"labels", labels}, {"scores", by_name([&](size_t index) { return as_number(values[index]); })}};
  }

  OrderedJson label_of(const Row& row) const override {
    OrderedJson labels = OrderedJson::array();
    for (const int64_t index : sets_[row.label]) labels.push_back(classes().names[index]);
    return labels;
  }

  RowCounts rows_by_output(const TaskData& rows) const override {
    RowCounts counts = no_rows();
    for (int64_t row = 0; row < rows.size(); ++row) {
      for (const int64_t index : sets_[rows.row(row).label]) counts.at(index).second += 1;
    }
    return counts;
  }

  void add_to_record(TrainingRecord& record) const override {
    ClassTask::add_to_record(record);
    record.threshold = threshold_;
  }

 protected:
  // A class's weight is PyTorch's pos_weight: it applies to the rows that have the label.
  Tensor training_losses(Device& device, const Tensor& scores, const Targets& targets,
                         const Tensor& gradient_scale) const override {
    const Tensor& given = targets.values;
    return binary_cross_entropy(scores, given,
                                weights().empty() ? given : given.mul(device.upload<float>(weights())),
                                gradient_scale);
  }

 private:
  static Tensor binary_cross_entropy(const Tensor& scores, const Tensor& given, const Tensor& weighted,
                                     const Tensor& gradient_scale) {
    const Tensor logits = scores.to(at::kFloat);
    const Tensor absent = given.neg().add_(1);
    Tensor losses = at::softplus(logits.neg()).mul_(weighted).addcmul_(at::softplus(logits), absent).mean(1);
    scores.copy_(logits.sigmoid()
                     .mul_(absent.add_(weighted))
                     .sub_(weighted)
                     .mul_(gradient_scale)
                     .div_(logits.size(1)));
    return losses;
  }

  double threshold_;
  std::vector<std::vector<int64_t>> sets_;  // of classes; a row's label is an index into these
};

}  // namespace

extern const TaskType kMultiLabel{
    .name = "multi_label",
    .purpose = "multi-label classification",
    .rows = {.format = RowFormat::kLabelledText, .answer_key = "labels", .has_label_sets = true},
    .problem_type = kMultiLabelProblem,
    .own_options = "class_weights label_columns threshold",
    .hub = classifier_names("    id2label=dict(enumerate(labels)),\n"
                            "    problem_type=\"multi_label_classification\",\n"
                            "    ignore_mismatched_sizes=True,\n"),
    .create = create_task<MultiLabel>};

}  // namespace ringtune
