#include "core/infer/prediction.h"

#include "core/support/error.h"
#include "core/support/json.h"

namespace ringtune {
namespace {

// The kept columns are spliced in as they were written, so that no long number is rounded.
std::string line_of(const Row& row, const OrderedJson& fields) {
  std::string own = json_text(fields);
  if (row.carried.size() <= 2) return own;
  return fmt::format("{},{}", row.carried.substr(0, row.carried.size() - 1), own.substr(1));
}

void require_finite(const Row& row, const Tensor& scores) {
  if (scores.isfinite().all().item<bool>()) return;
  fail(
      "the scores of row {} are not finite. In float16, use --dtype bfloat16 or float32; otherwise check the "
      "weights for NaN.",
      row.index + 1);
}

}  // namespace

std::vector<std::string> predict_from_scores(const Inference& inference, std::span<const Row> rows) {
  std::vector<std::string> lines(rows.size());
  std::vector<Example> examples;
  for (size_t index = 0; index < rows.size(); ++index) {
    if (rows[index].sequences.empty()) {
      lines[index] = line_of(rows[index], inference.task.prediction({}));
    } else {
      examples.emplace_back(inference.task.example_of(rows[index])).row = static_cast<int64_t>(index);
    }
  }

  for (const MicroBatch& group : inference.split(examples)) {
    const Tensor all_scores = inference.host_scores(pack(inference.compute.device, group, std::nullopt));
    for (int64_t index = 0; const Example* example : group) {
      const Row& row = rows[example->row];
      const Tensor scores = all_scores[index++];
      require_finite(row, scores);
      lines[example->row] = line_of(row, inference.task.prediction(scores));
    }
  }
  return lines;
}

std::vector<std::string> predict_texts(const Generator& generator, std::span<const Row> rows) {
  std::vector<Prompt> prompts;
  for (const Row& row : rows) {
    if (!row.sequences.empty()) prompts.push_back({row.index, row.sequences.front().ids});
  }
  const std::vector<std::string> texts = generator.answer(prompts);

  std::vector<std::string> lines;
  for (size_t next = 0; const Row& row : rows)
    lines.push_back(
        line_of(row, {{"text", row.sequences.empty() ? OrderedJson() : OrderedJson(texts[next++])}}));
  return lines;
}

}  // namespace ringtune
