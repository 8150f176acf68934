#include "launcher/job/job.h"

#include "core/checkpoint/earlier_run.h"
#include "core/infer/evaluation.h"
#include "core/optim/lr_scheduler.h"
#include "core/options/batch_options.h"
#include "core/options/data_options.h"
#include "core/options/model_options.h"
#include "core/options/peft_options.h"
#include "core/support/activity.h"
#include "core/support/digest.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/support/units.h"
#include "core/tasks/preference_loss.h"
#include "core/train/evaluation_policy.h"
#include "distributed/collectives/together.h"
#include "launcher/job/added_tokens.h"
#include "launcher/job/job_data.h"
#include "launcher/job/job_generation.h"
#include "launcher/job/languages.h"

namespace ringtune {
namespace {

// A run that is under way goes on with the rows that it trains, which may include its EOS.
void choose_trained_tokens(const Job& job, AdapterConfig& adapter, const EarlierRun* earlier) {
  if (std::error_code absent;
      earlier != nullptr && exists(Path(earlier->place()) / kAdapterConfigFile, absent)) {
    adapter.trained_tokens() = AdapterConfig(earlier->place()).trained_tokens();
    return;
  }
  const std::vector<std::string>& tokens = job.options.data().additional_special_tokens;
  if (tokens.empty()) return;
  const Tokenizer tokenizer = job.tokenizer.load();
  std::vector<int64_t> ids(tokens.size());
  std::ranges::transform(tokens, ids.begin(),
                         [&](const std::string& token) { return tokenizer.id_of(token).value_or(0); });
  train_tokens(adapter, job.model->layers(), ids);
}

Job read_job(ResolvedJob resolved, const JobRequest& request) {
  const TokenizerFiles tokenizer(resolved.tokenizer_files, *resolved.config,
                                 resolved.options.model().adapter);
  Job job{std::move(resolved), request.kind, request.earlier != nullptr, nullptr, tokenizer};
  choose_languages(job);
  declare_model_with_tokens(job);
  const FrozenOptions& options = job.options;
  if (!job.adapter && job.trains() && options.peft().use_peft)
    job.adapter.emplace(options.peft(), job.model->layers());

  job.task = job.task_type->create({.model = job.model->traits(),
                                    .config = *job.config,
                                    .adapter = job.saved_adapter.get(),
                                    .record = job.record ? &*job.record : nullptr,
                                    .model_options = options.model(),
                                    .data_options = options.data(),
                                    .preference_options = options.preference(),
                                    .trains = job.trains()});
  read_data(job);
  job.task->add_head(*job.model, job.adapter ? &*job.adapter : nullptr, job.saved_adapter.get());
  mark_new_rows(job, job.model->layers());
  if (job.trains() && job.adapter && !job.saved_adapter)
    choose_trained_tokens(job, *job.adapter, request.earlier);
  if (job.trains() && !job.task_type->generates_text && !job.model->traits().has_sequence_class) {
    job.warnings.push_back(fmt::format("transformers has no class {}, so only ringtune will load the result.",
                                       job.model->traits().class_name(job.task_type->hub.architecture)));
  }
  if (job.trains()) job.task->take_training_rows(job.data, job.notes);
  if (job.task_type->generates_text) prepare_generation(job);
  return job;
}

// Rejects a run that would learn nothing, or cannot evaluate as asked.
void check_schedule(const Job& job) {
  const FrozenOptions& options = job.options;
  const BatchSampler batches = job.batches();
  const int64_t steps = batches.total_steps();
  const LrScheduler schedule(options.optimizer(), steps);
  const int64_t warmup = schedule.warmup_steps();
  // Whoever sets max_steps knows how short the run is.
  if (options.batch().max_steps <= 0 && !job.resumes && steps * 2 <= warmup) {
    reject(
        "warmup_steps is {}, but the epochs end after {} ({} in batches of {}), so the rate would reach only "
        "{:.0f}% of learning_rate. Set warmup_ratio instead, such as 0.05; lower global_batch_size; or raise "
        "num_train_epochs. For a short trial, set max_steps.",
        warmup, count_of(steps, "step"), count_of(batches.units(), batches.unit()), batches.batch_size(),
        100 * static_cast<double>(steps - 1) / static_cast<double>(warmup));
  }
  if (schedule.after(0) == 0 && schedule.after(std::min(warmup, steps - 1)) == 0) {
    reject(
        "every update of this run would have a learning rate of 0. Raise learning_rate or max_steps, or drop "
        "the warm-up.");
  }
  if (warmup >= steps)
    log::warn(fmt::format("the warm-up of {} steps outlasts the run of {}.", warmup, steps));
  if (const PreferenceLoss* loss = job.task->preference_loss();
      loss != nullptr && loss->needs().kl && batches.batch_size() < 2)
    reject(
        "this loss sets each prompt beside another row's answer, so global_batch_size must be at least 2. "
        "Raise it.");
  const EvaluationPolicy checked(options, batches, job.metrics());
}

void require_same_options(Communicator& world, const FrozenOptions& options) {
  const nlohmann::ordered_json values = options.as_json();
  for (const auto& [name, value] : values.items()) {
    if (!may_differ_between_ranks(name)) require_same(world, name, json_text(value));
  }
}

}  // namespace

bool Job::has_reference() const {
  return task->preference_loss() != nullptr && task->preference_loss()->needs().reference;
}

std::vector<Metric> Job::metrics() const {
  return eval_data.size() > 0 ? metric_names(*task, generation.has_value()) : std::vector<Metric>();
}

nlohmann::ordered_json Job::recorded_options() const {
  nlohmann::ordered_json recorded = options.as_json();
  if (!saved_adapter || !adapter || !options.peft().lora_target_modules.empty()) return recorded;
  std::vector<std::string> chosen;
  bool has_all = true;
  for (const LoraSite& site : lora_sites(model->layers())) {
    if (!site.is_default) continue;
    const bool is_chosen = adapter->shape_for(site).has_value();
    if (is_chosen) chosen.push_back(site.name);
    has_all = has_all && is_chosen;
  }
  if (!has_all) recorded["lora_target_modules"] = chosen;
  return recorded;
}

Job open_job(Communicator& world, const FrozenOptions& asked, const JobRequest& request) {
  const activity::PhaseScope phase({"reading the model's files and the data"});
  ResolvedJob resolved = resolve_options(world, asked, request);
  std::unique_ptr<Job> job;
  node_leaders_first(world, [&] { job = std::make_unique<Job>(read_job(std::move(resolved), request)); });

  require_same(world, "their config.json", digest_of_text(json_text(job->config->json())).substr(0, 12));
  require_same(world, "their tokenised data", job->fingerprint);
  for (const std::string& note : job->notes) log::note(note);
  for (const std::string& warning : job->warnings) log::warn(warning);
  if (request.device && job->trains()) together(world, [&] { check_schedule(*job); });
  if (request.device) require_same_options(world, job->options);
  return std::move(*job);
}

}  // namespace ringtune
