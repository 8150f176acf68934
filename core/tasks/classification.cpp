#include <algorithm>

#include "core/options/model_options.h"
#include "core/tasks/class_task.h"
#include "core/tasks/cross_entropy_loss.h"
#include "core/tasks/hub_names.h"

namespace ringtune {
namespace {

// A row has one of several classes, and the loss is the cross-entropy of their softmax.
class Classification final : public ClassTask {
 public:
  explicit Classification(const TaskSetup& setup)
      : ClassTask(setup, kOneOfManyProblem, "picks one of several classes"),
        smoothing_(setup.model_options.label_smoothing_factor) {}

  TaskData with_labels(Dataset rows, std::span<const LabelUse> labels) override {
    return {std::move(rows), classes().indices_of(labels)};
  }

  void take_training_rows(const TaskData& rows, std::vector<std::string>& notes) override {
    const RowCounts counts = rows_by_output(rows);
    const auto total = static_cast<double>(rows.size());
    const auto& [largest, count] = std::ranges::min(
        counts, {}, [](const auto& row) { return std::pair(-row.second, std::string_view(row.first)); });
    notes.push_back(fmt::format("Rows by class: {}. Always answering {} gives an accuracy of {:.3f}.",
                                describe_counts(counts), largest, static_cast<double>(count) / total));
    // This is scikit-learn's rule.
    choose_weights(
        counts, [&](double own) { return total / own / static_cast<double>(counts.size()); }, notes);
  }

  // As in PyTorch, a weighted mean is over the sum of the weights.
  double loss_denominator(const Example& example) const override {
    return weights().empty() ? 1 : weights()[example.targets.front().label];
  }

  Tensor losses(Device& device, const Tensor& scores, const Targets& targets,
                const Tensor& gradient_scale) const override {
    return cross_entropy(device, scores, targets, gradient_scale);
  }

  std::vector<RowOutcome> outcomes(Device& device, const Tensor& scores,
                                   const Targets& targets) const override {
    return outcomes_of(device, targets.labels, scores.argmax(1));
  }

  std::vector<Metric> metric_names() const override {
    return {{"accuracy"},
            {.name = "macro_f1", .other_name = "f1"},
            {.name = "matthews_correlation", .other_name = "mcc"}};
  }

  void add_metrics(const EvalSums& sums, OrderedJson& metrics) const override {
    const std::vector<std::string>& names = classes().names;
    const ConfusionMatrix matrix(sums.outcomes, names.size());
    const ClassScores scores = score_classes(matrix.classes);
    metrics["eval_accuracy"] = scores.accuracy;
    metrics["eval_baseline_accuracy"] = scores.baseline_accuracy;
    add_class_metrics(matrix.classes, metrics);
    metrics["eval_matthews_correlation"] = matthews_correlation(matrix.classes);
    OrderedJson& confusions = metrics["eval_confusions"] = OrderedJson::array();
    for (const auto& [actual, predicted, rows] : matrix.commonest_confusions(10))
      confusions.push_back({{"label", names[actual]}, {"predicted", names[predicted]}, {"rows", rows}});
  }

  OrderedJson prediction(const Tensor& scores) const override {
    if (!scores.defined()) return {{"label", nullptr}, {"scores", nullptr}};
    const Tensor probabilities = scores.softmax(0);
    const std::span values(probabilities.const_data_ptr<float>(), classes().names.size());
    return {{"label", classes().names[std::ranges::max_element(values) - values.begin()]},
            {"scores", by_name([&](size_t index) { return as_number(values[index]); })}};
  }

  OrderedJson label_of(const Row& row) const override { return classes().names[row.label]; }

  RowCounts rows_by_output(const TaskData& rows) const override {
    RowCounts counts = no_rows();
    for (int64_t index = 0; index < rows.size(); ++index) counts.at(rows.row(index).label).second += 1;
    return counts;
  }

 protected:
  Tensor training_losses(Device& device, const Tensor& scores, const Targets& targets,
                         const Tensor& gradient_scale) const override {
    if (weights().empty()) return smoothed_cross_entropy(device, scores, targets, gradient_scale, smoothing_);
    const Tensor logs = scores.log_softmax(1, at::kFloat);
    const Tensor wanted = logs.new_zeros(logs.sizes())
                              .scatter_(1, targets.labels.unsqueeze(1), 1 - smoothing_)
                              .add_(smoothing_ / static_cast<double>(logs.size(1)))
                              .mul_(device.upload<float>(weights()));
    scores.copy_(logs.exp().mul_(wanted.sum(1, /*keepdim=*/true)).sub_(wanted).mul_(gradient_scale));
    return logs.mul_(wanted).sum(1).neg_();
  }

 private:
  double smoothing_;
};

}  // namespace

extern const TaskType kClassification{.name = "classification",
                                      .purpose = "classification",
                                      .rows = {RowFormat::kLabelledText},
                                      .problem_type = kOneOfManyProblem,
                                      .own_options = "class_weights label_smoothing_factor",
                                      .hub = classifier_names("    id2label=dict(enumerate(labels)),\n"
                                                              "    ignore_mismatched_sizes=True,\n"),
                                      .create = create_task<Classification>};

}  // namespace ringtune
