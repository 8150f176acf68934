#include <fmt/ranges.h>

#include "core/infer/prediction_file.h"
#include "core/options/data_options.h"
#include "core/options/output_options.h"
#include "core/support/activity.h"
#include "core/support/environment.h"
#include "core/support/log.h"
#include "core/support/units.h"
#include "distributed/collectives/together.h"
#include "distributed/launch/launchers.h"
#include "distributed/launch/supervisor_link.h"
#include "launcher/commands/command.h"
#include "launcher/commands/single_prompt.h"
#include "launcher/job/job_result.h"
#include "launcher/job/loaded_model.h"

namespace ringtune {
namespace {

void require_room_for_answers(const Job& job) {
  if (!job.generation || job.model->traits().is_encoder_decoder()) return;
  const GenerationSettings& settings = *job.generation;
  for (int64_t index = 0; index < job.data.size(); ++index) {
    const Row row = job.data.row(index);
    const int64_t tokens = row.sequences.empty() ? 0 : std::ssize(row.sequences.front().ids);
    if (settings.most_new_tokens(tokens) > 0) continue;
    if (tokens < settings.max_positions) {
      reject(
          "the prompt of row {} has {} tokens, which leaves no room for an answer within the length of {} "
          "that generation_max_length or the model's generation_config.json sets. Pass --max_new_tokens "
          "instead.",
          index + 1, tokens, settings.max_length.value_or(0));
    }
    reject(
        "the prompt of row {} fills the model's {} positions, which leaves no room for an answer. Shorten "
        "it, or pass a lower --max_length with --truncation keep_end or drop.",
        index + 1, settings.max_positions);
  }
}

}  // namespace

void predict(const Invocation& invocation) {
  Communicator& world = invocation.world;
  std::optional<SinglePrompt> single;
  if (const std::string& text = invocation.options.data().prompt; !text.empty()) single.emplace(world, text);
  std::optional<PredictionFile> file;
  as_first_rank(world, [&] {
    if (!invocation.options.output().output_file.empty()) {
      file.emplace(invocation.options.output().output_file);
    } else if (detect_launcher(environment) && !environment(kSupervisorVariable)) {
      log::note(
          "The launcher carries the answers, and drops any that it cannot write. With output_file, none can "
          "be lost.");
    }
  });
  FrozenOptions asked = with_result_of_job(world, invocation.options, JobKind::kPredict);
  if (single) asked = single->given_to(asked);
  Worker worker(world, asked.device(), invocation.open_device);
  Job job = open_job(world, asked, {JobKind::kPredict, worker.spec()});
  together(world, [&] { require_room_for_answers(job); });
  JobWeights weights(world, job);
  LoadedModel model(world, worker, job, weights);

  const activity::PhaseScope phase({"predicting"});
  if (single && job.generation && !file && !asked.output().json && !job.data.row(0).sequences.empty()) {
    print_answer(model, {0, job.data.row(0).sequences.front().ids});
    return;
  }

  // The ranks take a stretch of rows each, so their answers are in order when laid end to end.
  const int64_t rows = job.data.size();
  const int64_t stretch = world.largest(model.rows_to_predict());
  log::Progress progress("Predicting", rows, "row");
  for (int64_t first = 0; first < rows; first += stretch * world.size()) {
    progress.update(first);
    const int64_t count = std::min(stretch * world.size(), rows - first);
    const auto start_of = [&](int rank) { return first + count * rank / world.size(); };
    std::string own;
    together(world, [&] { own = model.predict(start_of(world.rank()), start_of(world.rank() + 1)); });
    const std::string lines = fmt::format("{}", fmt::join(world.all_gather(own), ""));
    as_first_rank(world, [&] { file ? file->add(lines, job.task->output_names()) : print_result(lines); });
  }
  as_first_rank(world, [&] {
    if (!file) return;
    file->finish();
    log::note(fmt::format("The answers for {} are in {}", count_of(rows, "row"),
                          invocation.options.output().output_file));
  });
}

}  // namespace ringtune
