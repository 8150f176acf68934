#include <algorithm>
#include <array>
#include <cmath>

#include "core/data/read/records.h"
#include "core/metrics/correlation.h"
#include "core/support/json.h"
#include "core/support/numbers.h"
#include "core/support/words.h"
#include "core/tasks/hub_names.h"
#include "core/tasks/one_number_task.h"

namespace ringtune {
namespace {

constexpr auto kColumns =
    std::to_array<std::string_view>({"label", "labels", "score", "target", "rating", "value"});
// The square of a larger error would not fit in float32.
constexpr double kLargestValue = 1e15;

float read_number(const Cell& cell, const std::string& place) {
  const auto refuse = [&](std::string_view what, std::string_view fix) {
    reject("{}: the number to predict, \"{}\", is {}. {}", place, cell.column, what, fix);
  };
  std::string text(trimmed(cell.text));
  if (cell.kind == Cell::Kind::kNull || text.empty() || ascii_lower(text) == "nan")
    refuse("missing", "Give the row a number, or add NaN to ignored_labels to leave such rows out.");
  const std::string written = fmt::format("\"{:.40}\"", text);
  if (text.starts_with('+')) text.erase(0, 1);
  if (constexpr std::string_view kMinusSign = "\u2212"; text.starts_with(kMinusSign))
    text.replace(0, kMinusSign.size(), "-");
  // Spreadsheets in many languages write a decimal comma. In 1,250 it may also part thousands.
  const size_t comma = text.find(',');
  const bool may_part_thousands = comma != std::string::npos && comma + 4 == text.size() &&
                                  !text.starts_with("0,") && !text.starts_with("-0,");
  std::ranges::replace(text, ',', '.');
  const double number = parse_exactly<double>(text).value_or(NAN);
  if (std::isnan(number))
    refuse(written,
           "Write it as a plain number, such as -1250.5, with no unit and no mark between thousands. Or "
           "leave such rows out with ignored_labels, or name another column with label_column.");
  if (may_part_thousands)
    refuse(written + ", whose comma may part thousands or decimals",
           "Write the numbers with a decimal point and no commas.");
  if (std::abs(number) > kLargestValue) refuse(written + ", which is too large", "Scale the numbers down.");
  return static_cast<float>(number);
}

// A row has a number, and the loss is the squared error of the head's one output.
class Regression final : public OneNumberTask {
 public:
  using OneNumberTask::OneNumberTask;

  void take_training_rows(const TaskData& rows, std::vector<std::string>& notes) override {
    std::vector<RowOutcome> values(rows.size());
    for (int64_t index = 0; index < rows.size(); ++index) values[index].expected = rows.row(index).value;
    const auto [least, most] = std::ranges::minmax(values, {}, &RowOutcome::expected);
    notes.push_back(
        fmt::format("Targets: from {:g} to {:g}. Always answering their mean gives an MSE of {:.4g}.",
                    least.expected, most.expected, variance_of(values)));
  }

  bool orients_head() const override { return head_source() == HeadSource::kNew; }

  Example example_of(const Row& row) const override {
    Example example = SequenceTask::example_of(row);
    example.values = {row.value};
    return example;
  }

  Tensor losses(Device& /*device*/, const Tensor& scores, const Targets& targets,
                const Tensor& gradient_scale) const override {
    const Tensor errors = scores.view(-1).to(at::kFloat).sub(targets.values.view(-1));
    scores.view(-1).copy_(errors.mul(gradient_scale).mul_(2));
    return errors.mul(errors);
  }

  std::vector<RowOutcome> outcomes(Device& device, const Tensor& scores,
                                   const Targets& targets) const override {
    return outcomes_of(device, targets.values, scores);
  }

  // The other names are those of transformers' GLUE script.
  std::vector<Metric> metric_names() const override {
    return {{.name = "pearson", .other_name = "pearsonr"},
            {.name = "spearman", .other_name = "spearmanr"},
            {"mse", /*greater_is_better=*/false}};
  }

  void add_metrics(const EvalSums& sums, OrderedJson& metrics) const override {
    metrics["eval_pearson"] = pearson_correlation(sums.outcomes);
    metrics["eval_spearman"] = spearman_correlation(sums.outcomes);
    metrics["eval_mse"] = sums.totals.mean_loss();
    metrics["eval_baseline_mse"] = variance_of(sums.outcomes);
  }

  OrderedJson label_of(const Row& row) const override { return as_number(row.value); }

 private:
  // The variance of the expected numbers, which is the MSE of always answering their mean.
  static double variance_of(std::span<const RowOutcome> rows) {
    const auto count = static_cast<double>(rows.size());
    double mean = 0;
    for (const RowOutcome& row : rows) mean += row.expected / count;
    double variance = 0;
    for (const RowOutcome& row : rows) variance += (row.expected - mean) * (row.expected - mean) / count;
    return variance;
  }
};

}  // namespace

extern const TaskType kRegression{.name = "regression",
                                  .purpose = "regression",
                                  .rows = {.format = RowFormat::kLabelledText,
                                           .read_value = read_number,
                                           .value_columns = kColumns,
                                           .answer_key = "score"},
                                  .problem_type = kRegressionProblem,
                                  .hub = kOneNumberNames,
                                  .create = create_task<Regression>};

}  // namespace ringtune
