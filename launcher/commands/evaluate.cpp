#include <cmath>

#include "core/infer/prediction_file.h"
#include "core/options/output_options.h"
#include "core/options/preference_options.h"
#include "core/support/error.h"
#include "distributed/collectives/together.h"
#include "launcher/commands/command.h"
#include "launcher/job/job_result.h"
#include "launcher/job/loaded_model.h"
#include "launcher/job/reference_model.h"

namespace ringtune {

void evaluate(const Invocation& invocation) {
  Communicator& world = invocation.world;
  std::optional<PredictionFile> file;
  as_first_rank(world, [&] {
    // An output_file in a job's YAML file is meant for predict's answers.
    const std::string& name = invocation.options.output().output_file;
    if (!name.empty() && invocation.options.is_flagged("output_file")) file.emplace(name);
  });
  const FrozenOptions asked = with_result_of_job(world, invocation.options, JobKind::kEvaluate);
  Worker worker(world, asked.device(), invocation.open_device);
  Job job = open_job(world, asked, {JobKind::kEvaluate, worker.spec()});
  JobWeights weights(world, job);
  if (job.has_reference() && !job.adapter) {
    score_with_reference_model(world, worker, job, weights.reference_scores());
  } else if (!job.options.preference().ref_model.empty()) {
    throw SharedError(
        ExitStatus::kBadInput,
        "ref_model is for a whole model. An adapter brings its own reference: leave the option out.");
  }
  LoadedModel model(world, worker, job, weights);

  // Only train takes signals, so nothing cuts this short.
  const nlohmann::ordered_json metrics = model.evaluate().value_or(nullptr);
  if (!std::isfinite(metrics.at("eval_loss").get<double>())) {
    throw SharedError(ExitStatus::kFailed,
                      "the loss is not finite. In float16, use --dtype bfloat16 or float32; otherwise check "
                      "the weights for NaN.");
  }
  as_first_rank(world, [&] {
    const std::string line = metrics.dump() + "\n";
    if (!file) {
      print_result(line);
      return;
    }
    file->add(line, {});
    file->finish();
  });
}

}  // namespace ringtune
