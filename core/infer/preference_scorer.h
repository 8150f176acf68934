#pragma once

#include "core/batching/distributed_sampler.h"
#include "core/checkpoint/reference_scores.h"
#include "core/infer/inference.h"
#include "core/memory/plan_keeper.h"
#include "core/tasks/preference_loss.h"
#include "core/weights/frozen_copy.h"

namespace ringtune {

// The passes of preference tuning that need no gradient: the reference's scores, KTO's estimate of the KL
// divergence, and evaluation.
class PreferenceScorer {
 public:
  struct Setting {
    Communicator& ranks;
    Inference inference;
    PlanKeeper& plans;
    const TaskData& train_rows;
    const TaskData& eval_rows;
    ReferenceScores& reference;
    // Null for a whole model, which calls score_as_reference before it changes.
    const FrozenCopy* frozen;
    int64_t max_length;
  };

  // What one rank has found out about one row of a batch.
  struct Scored {
    int64_t place;  // in the batch
    PreferenceRow row;
    RowScores scores;
    double mismatched = 0;  // the model's score for the row's prompt with the answer of the row before
  };

  explicit PreferenceScorer(const Setting& setting)
      : setting_(setting), loss_(*setting.inference.task.preference_loss()), needs_(loss_.needs()) {}

  // Collective. Completes the PreferenceRow of each example of a training batch.
  void prepare(GlobalBatch& batch) const;

  // Collective. Takes the model as it is now for the reference of the evaluation rows, or of the rows of the
  // steps from `first_step` on, where that is not known yet.
  void score_as_reference() const;
  void score_as_reference(BatchSampler batches, int64_t first_step) const;

  // This rank's share of an evaluation. Nothing if a signal asks the job to stop meanwhile.
  std::optional<std::vector<Scored>> evaluate_share() const;
  // Collective. All evaluation rows count as one batch. Nothing if any rank has no share.
  std::optional<EvalSums> sum_over_ranks(const std::optional<std::vector<Scored>>& own) const;

 private:
  struct Batch {
    const TaskData& data;
    ReferenceScores::Table& reference;
    std::vector<int64_t> rows;  // of the data
  };
  enum class Role { kReference, kTraining, kEvaluation };

  Batch evaluation_batch() const;
  bool lacks_reference(const std::array<double, 2>& scores) const;
  Example mismatched_example(const Batch& batch, int64_t place) const;
  std::vector<RowScores> scores_of(const Inference& inference, std::span<const Example> examples) const;
  void add_reference(const Batch& batch, std::span<Scored> rows) const;
  std::vector<Scored> score(const Batch& batch, std::span<const size_t> places, Role role) const;
  std::optional<std::vector<Scored>> score_share(const Batch& batch, Role role) const;
  std::vector<Scored> gather(const Batch& batch, std::span<const Scored> own) const;

  Setting setting_;
  const PreferenceLoss& loss_;
  PreferenceLoss::Needs needs_;
};

}  // namespace ringtune
