#include "launcher/job/reference_model.h"

#include "core/options/options.h"
#include "core/support/log.h"
#include "distributed/collectives/together.h"
#include "launcher/job/loaded_model.h"

namespace ringtune {
namespace {

FrozenOptions options_of_reference(const Job& job) {
  Options options = job.options.all();
  const TrainingRecord record = job.record.value_or(TrainingRecord());
  const bool is_named = !options.ref_model.empty();
  if (!is_named && record.reference_model.empty()) {
    reject(
        "the rewards of {} compare a model with its reference, and {} does not name one. Pass --ref_model "
        "with the model that it was tuned from.",
        job.task_type->name, options.model_name_or_path);
  }
  options.model_name_or_path = is_named ? options.ref_model : record.reference_model;
  options.model_revision =
      is_named || record.reference_commit.empty() ? Options{}.model_revision : record.reference_commit;
  // The reference may lack the template that training borrowed.
  options.chat_template = job.chat_template;
  options.fetched_template.clear();
  return FrozenOptions(options);
}

}  // namespace

void score_with_reference_model(Communicator& world, Worker& worker, const Job& job,
                                ReferenceScores& scores) {
  std::optional<FrozenOptions> options;
  together(world, [&] { options = options_of_reference(job); });
  const FrozenOptions asked = options.value_or(job.options);
  log::note("Reference: " + asked.model().model_name_or_path);
  Job reference = open_job(world, asked, {JobKind::kEvaluate, worker.spec()});
  together(world, [&] {
    if (reference.model->traits().vocabulary < job.model->traits().vocabulary)
      reject("ref_model: {} has fewer tokens than the model. Name one with the same tokenizer.",
             asked.model().model_name_or_path);
  });
  reference.eval_data = job.eval_data;
  JobWeights weights(world, reference);
  LoadedModel(world, worker, reference, weights).preference_scorer()->score_as_reference();
  scores = weights.reference_scores();
}

}  // namespace ringtune
