#include "launcher/job/job_generation.h"

#include <algorithm>

#include "core/checkpoint/output_folder.h"
#include "core/metrics/rouge.h"
#include "core/options/evaluation_options.h"
#include "core/options/generation_options.h"
#include "core/options/model_options.h"
#include "core/options/output_options.h"
#include "core/support/json.h"
#include "launcher/job/job_data.h"

namespace ringtune {
namespace {

AnswerLengths answer_lengths(const TaskData& data) {
  AnswerLengths answers;
  for (int64_t index = 0; index < data.size(); ++index) {
    const Row row = data.row(index);
    const bool is_plain_text = row.sequences.size() == 1 && row.prompt_tokens == 0;
    const int64_t tokens = std::ssize(row.sequences.back().ids) - row.prompt_tokens;
    if (is_plain_text || tokens <= 0) continue;
    answers.shortest = answers.longest == 0 ? tokens : std::min(answers.shortest, tokens);
    answers.longest = std::max(answers.longest, tokens);
  }
  return answers;
}

void check_rouge(Job& job) {
  int64_t unreadable = 0;
  for (int64_t index = 0; index < job.eval_data.size(); ++index)
    unreadable += rouge_can_read(job.eval_data.row(index).carried) ? 0 : 1;
  if (suits_rouge(unreadable, job.eval_data.size())) return;
  const std::string cause = fmt::format(
      "ROUGE sees only a to z and 0 to 9, and {} of the {} answers to evaluate on "
      "are mostly in other letters",
      unreadable, job.eval_data.size());
  if (job.trains() && job.options.evaluation().metric_for_best_model.find("rouge") != std::string::npos)
    reject("{}. Set metric_for_best_model to chrf, which reads any script.", cause);
  job.notes.push_back(cause + ", so it is left out.");
}

// The report's answers are short and greedy, so that they cost little and differ only by what was learnt.
void prepare_samples(Job& job) {
  constexpr int64_t kNewTokens = 48;
  if (!job.trains() || job.options.model().random_init || sample_prompts(job).empty()) return;
  try {
    job.sample_generation = read_generation_settings(
        {.max_new_tokens = kNewTokens, .min_new_tokens = 0, .num_beams = 1, .do_sample = false},
        generating_model(job));
  } catch (const Error& error) {
    job.notes.push_back(fmt::format("The report will show no answers: {}", error.what()));
  }
}

}  // namespace

std::vector<std::span<const TokenId>> sample_prompts(const Job& job) {
  // Longer ones would take more memory than was planned for.
  constexpr size_t kLongest = 256;
  std::vector<std::span<const TokenId>> prompts;
  for (int64_t index = 0;
       index < job.eval_data.size() && std::ssize(prompts) < job.options.output().report_samples; ++index) {
    const Row row = job.eval_data.row(index);
    const std::span<const TokenId> all = row.sequences.front().ids;
    const auto ids = job.model->traits().is_encoder_decoder() ? all : all.first(row.prompt_tokens);
    if (!ids.empty() && ids.size() <= kLongest && !row.continues_previous) prompts.push_back(ids);
  }
  return prompts;
}

void prepare_generation(Job& job) {
  if (job.trains()) {
    job.answers = answer_lengths(job.data);
  } else if (job.record) {
    job.answers = job.record->answers;
  }
  const bool generates = wants_generated_text(job);
  if (generates) check_rouge(job);
  // The settings are fetched and checked now, so that no save can fail on them.
  if (generates || job.kind != JobKind::kEvaluate)
    job.generation_config = job.files.find(kGenerationConfigFile);
  if (job.generation_config) read_json_object(*job.generation_config);
  prepare_samples(job);
  if (!generates) return;
  job.generation = read_generation_settings(job.options.generation(), generating_model(job));
  job.notes.push_back("Generation: " + describe(*job.generation));
}

GeneratingModel generating_model(const Job& job) {
  const Model::Traits& traits = job.model->traits();
  return {job.files.require("config.json"),
          job.generation_config,
          traits.vocabulary,
          traits.max_positions,
          job.eos_id,
          job.answers,
          job.language_settings};
}

}  // namespace ringtune
