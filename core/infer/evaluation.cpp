#include "core/infer/evaluation.h"

#include "core/support/activity.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

constexpr std::array kRougeScores{std::pair("rouge1", &Rouge::rouge1), std::pair("rouge2", &Rouge::rouge2),
                                  std::pair("rougeL", &Rouge::rouge_l),
                                  std::pair("rougeLsum", &Rouge::rouge_lsum)};

// Evaluation stops on a signal, since a scheduler may allow only seconds for the checkpoint.
bool is_called_off() { return activity::stop_signal() != 0; }

EvalSums score_rows(const Inference& inference, std::span<const Row> rows) {
  Device& device = inference.compute.device;
  const Task& task = inference.task;
  EvalSums sums{{.rows = std::ssize(rows)}};
  std::vector<Example> examples;
  for (const Row& row : rows)
    sums.totals.targets += std::ssize(examples.emplace_back(task.example_of(row)).targets);

  const int64_t chunk = inference.plan.loss_chunk_rows;
  const Tensor no_gradient = device.empty({1}, at::kFloat).zero_();
  const Tensor loss = device.empty({1}, at::kDouble).zero_();
  for (const MicroBatch& group : inference.split(examples)) {
    if (is_called_off()) return {};
    const PackedBatch batch = pack(device, group, std::nullopt);
    if (batch.targets.count() == 0) continue;
    const Tensor states = inference.states(batch);
    for (int64_t first = 0; first < states.size(0); first += chunk) {
      const Targets targets = batch.targets.chunk(first, chunk);
      const Tensor scores = inference.scores(states.slice(0, first, first + chunk));
      // The loss overwrites the scores, so it comes last.
      std::ranges::copy(task.outcomes(device, scores, targets), std::back_inserter(sums.outcomes));
      loss.add_(task.losses(device, scores, targets, no_gradient).sum(at::kDouble));
    }
  }
  sums.totals.loss = device.download(loss).item<double>();
  return sums;
}

void score_answers(const Generator& generator, std::span<const Row> rows, EvalSums::Totals& totals) {
  std::vector<Prompt> prompts;
  for (const Row& row : rows) {
    const auto ids = row.sequences.front().ids;
    prompts.push_back({row.index, row.sequences.size() > 1 ? ids : ids.first(row.prompt_tokens)});
  }
  const std::vector<std::string> texts = generator.answer(prompts);
  for (size_t index = 0; index < rows.size(); ++index) {
    const std::string_view expected = rows[index].carried;
    totals += {.generated_rows = 1,
               .rows_unfit_for_rouge = rouge_can_read(expected) ? 0 : 1,
               .rouge = rouge(expected, texts[index]),
               .translation = TranslationCounts::of(expected, texts[index])};
  }
}

}  // namespace

std::optional<EvalSums> evaluate_share(const Inference& inference, const Generator* generator,
                                       PlanKeeper& plans, const TaskData& data,
                                       const Communicator::Position& position) {
  EvalSums sums;
  const int64_t in_hand = generator != nullptr ? inference.plan.generated_rows : kRowsInHand;
  log::Progress progress("Evaluating", data.size(), "row");
  for (int64_t next = position.rank; next < data.size();) {
    progress.update(next);
    std::vector<Row> rows;
    for (; next < data.size() && std::ssize(rows) < in_hand; next += position.size)
      rows.push_back(data.row(next));
    EvalSums more;
    plans.attempt([&] {
      more = score_rows(inference, rows);
      if (generator != nullptr && !is_called_off()) score_answers(*generator, rows, more.totals);
    });
    if (is_called_off()) return std::nullopt;
    sums.totals += more.totals;
    sums.outcomes.insert(sums.outcomes.end(), more.outcomes.begin(), more.outcomes.end());
  }
  return sums;
}

std::optional<EvalSums> sum_over_ranks(Communicator& ranks, const std::optional<EvalSums>& own) {
  if (!ranks.is_true_on_all(own.has_value()) || !own) return std::nullopt;
  EvalSums sums{.outcomes = ranks.all_gather_joined<RowOutcome>(own->outcomes)};
  for (const EvalSums::Totals& share : ranks.all_gather(own->totals)) sums.totals += share;
  return sums;
}

nlohmann::ordered_json metrics_of(const Task& task, const EvalSums& sums) {
  const EvalSums::Totals& totals = sums.totals;
  nlohmann::ordered_json metrics{{"eval_loss", totals.mean_loss()}};
  task.add_metrics(sums, metrics);
  if (totals.generated_rows > 0 && suits_rouge(totals.rows_unfit_for_rouge, totals.generated_rows)) {
    for (const auto& [name, score] : kRougeScores)
      metrics[fmt::format("eval_{}", name)] =
          totals.rouge.*score / static_cast<double>(totals.generated_rows);
  }
  if (totals.generated_rows > 0) {
    metrics["eval_bleu"] = totals.translation.bleu();
    metrics["eval_chrf"] = totals.translation.chrf();
  }
  metrics["eval_rows"] = totals.rows;
  return metrics;
}

std::vector<Metric> metric_names(const Task& task, bool generates) {
  std::vector<Metric> names = task.metric_names();
  names.insert(names.begin(), {"loss", /*greater_is_better=*/false});
  if (generates) {
    for (const auto& [name, score] : kRougeScores) names.push_back({name});
    names.insert(names.end(), {{.name = "bleu", .other_name = "sacrebleu"}, {"chrf"}});
  }
  return names;
}

double mean_loss(const Inference& inference, const TaskData& data) {
  EvalSums::Totals totals;
  log::Progress progress("Evaluating", data.size(), "row");
  for (int64_t next = 0; next < data.size();) {
    progress.update(next);
    std::vector<Row> rows;
    for (; next < data.size() && std::ssize(rows) < kRowsInHand; ++next) rows.push_back(data.row(next));
    totals += score_rows(inference, rows).totals;
  }
  return totals.mean_loss();
}

}  // namespace ringtune
