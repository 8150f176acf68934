#include "core/infer/preference_scorer.h"

#include <numeric>

#include "core/support/activity.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

constexpr const char* kScoringReference = "Scoring with the reference";

}  // namespace

PreferenceScorer::Batch PreferenceScorer::evaluation_batch() const {
  Batch batch{setting_.eval_rows, setting_.reference.eval, std::vector<int64_t>(setting_.eval_rows.size())};
  std::iota(batch.rows.begin(), batch.rows.end(), 0);
  return batch;
}

bool PreferenceScorer::lacks_reference(const std::array<double, 2>& scores) const {
  return needs_.reference && (std::isnan(scores[0]) || (needs_.kl && std::isnan(scores[1])));
}

Example PreferenceScorer::mismatched_example(const Batch& batch, int64_t place) const {
  Row row = batch.data.row(batch.rows[place]);
  const Row before = batch.data.row(batch.rows[(place > 0 ? place : std::ssize(batch.rows)) - 1]);
  const auto spliced = [&]<class T>(std::span<const T> Sequence::* part) {
    const std::span<const T> prompt = (row.sequences.front().*part).first(row.prompt_tokens);
    std::vector<T> joined(prompt.begin(), prompt.end());
    std::ranges::copy((before.sequences.front().*part).subspan(before.prompt_tokens),
                      std::back_inserter(joined));
    joined.resize(std::min(std::ssize(joined), setting_.max_length));
    return joined;
  };
  const std::vector<TokenId> ids = spliced(&Sequence::ids);
  const std::vector<uint8_t> trained = spliced(&Sequence::trained);
  row.sequences = {{ids, trained}};
  return setting_.inference.task.example_of(row);
}

std::vector<RowScores> PreferenceScorer::scores_of(const Inference& inference,
                                                   std::span<const Example> examples) const {
  std::vector<RowScores> all(examples.size());
  setting_.plans.attempt([&] {
    const c10::NoGradGuard keep_nothing;
    for (const MicroBatch& group : inference.split(examples)) {
      const PackedBatch batch = pack(inference.compute.device, group, std::nullopt);
      const std::vector<RowScores> found = inference.task.score_rows(
          inference.model, inference.compute, inference.states(batch), batch, inference.plan.loss_chunk_rows);
      for (size_t index = 0; index < group.size(); ++index)
        all[group[index] - examples.data()] = found[index];
    }
  });
  return all;
}

// The model must be the reference at present.
void PreferenceScorer::add_reference(const Batch& batch, std::span<Scored> rows) const {
  std::vector<Scored*> lacking;
  std::vector<Example> examples;
  std::vector<Example> mismatched;
  for (Scored& scored : rows) {
    if (!lacks_reference(scored.row.reference)) continue;
    lacking.push_back(&scored);
    examples.push_back(setting_.inference.task.example_of(batch.data.row(batch.rows[scored.place])));
    if (needs_.kl) mismatched.push_back(mismatched_example(batch, scored.place));
  }
  Compute compute = setting_.inference.compute;
  compute.is_lora_zero = setting_.frozen != nullptr && setting_.frozen->is_lora_zero();
  const Inference reference{compute, setting_.inference.model, setting_.inference.task,
                            setting_.inference.plan};
  const std::vector<RowScores> own = scores_of(reference, examples);
  const std::vector<RowScores> others = scores_of(reference, mismatched);
  for (size_t index = 0; index < lacking.size(); ++index) {
    const double second = examples[index].fork.start > 0 ? own[index].answers[1].score : NAN;
    lacking[index]->row.reference = {own[index].answers[0].score,
                                     needs_.kl ? others[index].answers[0].score : second};
  }
}

std::vector<PreferenceScorer::Scored> PreferenceScorer::score(const Batch& batch,
                                                              std::span<const size_t> places,
                                                              Role role) const {
  std::vector<Scored> rows;
  std::vector<Example> examples;
  std::vector<Example> mismatched;
  for (const size_t place : places) {
    const Example& example =
        examples.emplace_back(setting_.inference.task.example_of(batch.data.row(batch.rows[place])));
    Scored& scored = rows.emplace_back(Scored{static_cast<int64_t>(place), example.preference});
    if (needs_.reference) scored.row.reference = batch.reference[batch.rows[place]];
    if (needs_.kl && role != Role::kReference) mismatched.push_back(mismatched_example(batch, scored.place));
  }
  if (role == Role::kReference) {
    add_reference(batch, rows);
  } else if (setting_.frozen != nullptr && std::ranges::any_of(rows, [&](const Scored& scored) {
               return lacks_reference(scored.row.reference);
             })) {
    setting_.frozen->in_place_of_trained_values([&] { add_reference(batch, rows); });
  }
  for (size_t index = 0; const RowScores& found : scores_of(setting_.inference, mismatched))
    rows[index++].mismatched = found.answers[0].score;
  if (role != Role::kEvaluation) return rows;
  for (size_t index = 0; const RowScores& found : scores_of(setting_.inference, examples))
    rows[index++].scores = found;
  return rows;
}

// Takes every size-th row of the batch, a few at a time.
std::optional<std::vector<PreferenceScorer::Scored>> PreferenceScorer::score_share(const Batch& batch,
                                                                                   Role role) const {
  // Few, since a signal is heeded only between them.
  constexpr size_t kRowsAtOnce = 32;
  std::vector<Scored> share;
  log::Progress progress(role == Role::kReference ? kScoringReference : "Evaluating", std::ssize(batch.rows),
                         "row");
  for (size_t next = setting_.ranks.rank(); next < batch.rows.size();) {
    if (role == Role::kEvaluation && activity::stop_signal() != 0) return std::nullopt;
    progress.update(static_cast<int64_t>(next));
    std::vector<size_t> places;
    for (; next < batch.rows.size() && places.size() < kRowsAtOnce; next += setting_.ranks.size())
      places.push_back(next);
    std::ranges::copy(score(batch, places, role), std::back_inserter(share));
  }
  return share;
}

// Returns all rows in the batch's order, with what each needs to know of the others.
std::vector<PreferenceScorer::Scored> PreferenceScorer::gather(const Batch& batch,
                                                               std::span<const Scored> own) const {
  std::vector<Scored> all = setting_.ranks.all_gather_joined(own);
  std::ranges::sort(all, {}, &Scored::place);
  const auto count = static_cast<double>(all.size());
  double kl = 0;
  double imitated = 0;
  for (const Scored& scored : all) {
    if (needs_.reference) batch.reference[batch.rows[scored.place]] = scored.row.reference;
    if (needs_.kl) kl += scored.mismatched - scored.row.reference[1];
    imitated += static_cast<double>(scored.row.imitated_targets());
  }
  for (Scored& scored : all) {
    scored.row.kl = std::max(kl / count, 0.0);
    scored.row.mean_imitated_targets = imitated / count;
  }
  return all;
}

void PreferenceScorer::prepare(GlobalBatch& batch) const {
  const Batch rows{setting_.train_rows, setting_.reference.train, batch.rows};
  for (const Scored& scored : gather(rows, score(rows, batch.shares[setting_.ranks.rank()], Role::kTraining)))
    batch.examples[scored.place].preference = scored.row;
}

void PreferenceScorer::score_as_reference() const {
  const Batch batch = evaluation_batch();
  gather(batch, score_share(batch, Role::kReference).value_or(std::vector<Scored>()));
}

void PreferenceScorer::score_as_reference(BatchSampler batches, int64_t first_step) const {
  ReferenceScores::Table& table = setting_.reference.train;
  const auto is_lacking = [&](int64_t row) { return lacks_reference(table[row]); };
  const int64_t steps = batches.total_steps() - first_step + 1;
  log::Progress progress(kScoringReference, std::min(steps, batches.steps_per_epoch()), "step");
  for (int64_t step = first_step; step <= batches.total_steps(); ++step) {
    const Batch batch{setting_.train_rows, table, batches.rows_of(step)};
    if (std::ranges::none_of(batch.rows, is_lacking)) continue;
    progress.update(std::min(step - first_step, batches.steps_per_epoch()));
    std::vector<size_t> places;
    for (size_t place = setting_.ranks.rank(); place < batch.rows.size(); place += setting_.ranks.size())
      places.push_back(place);
    gather(batch, score(batch, places, Role::kReference));
  }
}

std::optional<std::vector<PreferenceScorer::Scored>> PreferenceScorer::evaluate_share() const {
  return score_share(evaluation_batch(), Role::kEvaluation);
}

std::optional<EvalSums> PreferenceScorer::sum_over_ranks(
    const std::optional<std::vector<Scored>>& own) const {
  if (!setting_.ranks.is_true_on_all(own.has_value()) || !own) return std::nullopt;
  EvalSums sums{{.rows = setting_.eval_rows.size(), .targets = setting_.eval_rows.size()}};
  for (const Scored& scored : gather(evaluation_batch(), *own))
    sums.totals.loss += loss_.of(scored.row, scored.scores, sums.preferences).value;
  return sums;
}

}  // namespace ringtune
