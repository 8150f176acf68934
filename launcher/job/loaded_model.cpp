#include "launcher/job/loaded_model.h"

#include <fmt/ranges.h>

#include <chrono>
#include <cmath>

#include "core/infer/evaluation.h"
#include "core/infer/prediction.h"
#include "core/layers/product_check.h"
#include "core/memory/plan_text.h"
#include "core/metrics/correlation.h"
#include "core/options/batch_options.h"
#include "core/options/data_options.h"
#include "core/options/memory_options.h"
#include "core/options/peft_options.h"
#include "core/support/activity.h"
#include "core/support/clock.h"
#include "core/support/environment.h"
#include "core/support/log.h"
#include "distributed/collectives/together.h"
#include "launcher/job/job_generation.h"
#include "launcher/job/shortage.h"

namespace ringtune {
namespace {

RunFacts facts_of(const Job& job, const JobWeights& weights) {
  RunFacts facts{.options = job.options,
                 .recorded_options = job.recorded_options(),
                 .task = job.task_type,
                 .model_commit = job.files.commit(),
                 .is_base_quantised = weights.source().is_quantised(),
                 .is_wrapped = job.model->traits().is_wrapped,
                 .resized_vocabulary = job.grown_rows != 0 ? job.model->traits().vocabulary : 0,
                 .trained_values = weights.parameters().count()};
  if (job.trains()) {
    facts.train_rows = job.data.size();
    facts.rows_by_length = job.data.rows.rows_by_length();
    facts.class_rows = job.task->rows_by_output(job.data);
    facts.total_steps = job.batches().total_steps();
  }
  return facts;
}

std::vector<RankFacts> gather_ranks(Communicator& world, const Worker& worker, const std::string& plan) {
  const auto hosts = world.all_gather(host_name());
  const auto devices = world.all_gather(worker.device().traits().name);
  const auto threads = world.all_gather(worker.threads());
  const auto plans = world.all_gather(plan);
  std::vector<RankFacts> ranks(world.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    ranks[rank] = {hosts[rank], devices[rank], threads[rank], plans[rank]};
  return ranks;
}

}  // namespace

LoadedModel::LoadedModel(Communicator& world, Worker& worker, const Job& job, JobWeights& weights)
    : world_(world), compute_(worker.compute()), job_(job), facts_(facts_of(job, weights)) {
  const activity::PhaseScope phase({"loading the weights"});
  worker.take_dtype(job.options.device());
  worker.connect();
  plan(worker, weights);
  facts_.planned_bytes = world.largest(facts_.planned_bytes);
  facts_.ranks = gather_ranks(world, worker, facts_.plan_description);
  print_header(facts_);

  weights.load_to_host(world, compute_, facts_.plan);
  together(world, [&] {
    weights.load(compute_,
                 facts_.plan.keep_expanded_weights ? WeightStorage::kExpanded : WeightStorage::kCompact,
                 facts_.plan.shard_optimizer ? Shard{world.rank(), world.size()} : Shard{});
    if (job.sample_generation) sample_tokenizer_ = job.tokenizer.load();
    if (job.generation)
      generator_ = std::make_unique<Generator>(inference(), *job.generation, job.tokenizer.load(),
                                               job.options.batch().seed);
  });
  if (job.task->preference_loss() == nullptr) return;
  scorer_ = std::make_unique<PreferenceScorer>(PreferenceScorer::Setting{
      world, inference(), *inference_plans_, job.data, job.eval_data, weights.reference_scores(),
      weights.frozen_copy(), job.options.data().max_length.value_or(job.model->traits().max_positions)});
}

void LoadedModel::plan(const Worker& worker, JobWeights& weights) {
  const FrozenOptions& options = job_.options;
  const DeviceSpec device = worker.spec();
  PlanChoices choices = plan_choices(options);
  MemoryNeeds needs;
  MemoryLimits limits;
  Plan plan;
  together(world_, [&] {
    if (options.peft().fp8) check_fp8_product(compute_);
    needs = memory_needs(job_, weights, device);
    limits = memory_limits(options, needs, worker.free_memory());
    plan = require_plan(job_, device, needs, limits);
  });
  const int64_t node_blocks = blocks_on_node(world_, plan);
  together(world_, [&] {
    limits.host = std::max<int64_t>(0, limits.host - host_bytes_for_other_ranks(needs, plan, node_blocks));
    if (!memory_use(needs, plan).fits(limits)) plan = require_plan(job_, device, needs, limits);
  });
  // Sharding takes no memory, so a rank that did not need it still has a plan.
  choices.shard_optimizer = !world_.is_true_on_all(!plan.shard_optimizer);
  together(world_, [&] {
    if (plan.shard_optimizer != choices.shard_optimizer) {
      plan.shard_optimizer = true;
      plan = choose_plan(needs, choices, limits).value_or(plan);
    }
    adopt(needs, limits, plan, weights);
  });
}

void LoadedModel::adopt(MemoryNeeds needs, const MemoryLimits& limits, Plan plan, JobWeights& weights) {
  const FrozenOptions& options = job_.options;
  facts_.plan = plan;
  // A GPU keeps its headroom too, so that it is the allocator that runs out and not a library.
  if (options.memory().memory_limit || needs.on_gpu)
    compute_.device.limit_memory(limits.device - fixed_overhead(needs));

  const std::vector<ShortRowPlan> faster = short_row_plans(needs, plan_choices(options), limits, plan);
  facts_.planned_bytes = most_tensor_bytes(needs, plan, faster);
  facts_.plan_description = describe(plan, needs) + describe(faster);
  facts_.memory = memory_lines(needs, plan);

  const auto keeper = [&](std::string_view doing) {
    return std::make_unique<PlanKeeper>(
        PlanKeeper::Setting{compute_.device, needs, limits, fmt::format("{}{}", who_am_i(world_), doing),
                            [this, &weights] { weights.compact(compute_); }},
        plan, needs.trains ? faster : std::vector<ShortRowPlan>());
  };
  training_plans_ = keeper("");
  needs.trains = false;
  plan.recomputed_blocks = 0;
  plan.offload_activations = plan.offload_optimizer = plan.shard_optimizer = false;
  inference_plans_ = keeper(job_.trains() ? ", evaluating," : "");
}

std::optional<EvalSums> LoadedModel::sums_of(const TaskData& rows) {
  std::optional<EvalSums> own;
  together(world_, [&] {
    own = evaluate_share(inference(), generator_.get(), *inference_plans_, rows, world_.position());
  });
  return sum_over_ranks(world_, own);
}

void LoadedModel::orient_head(const Parameters& parameters) {
  constexpr int64_t kMostRows = 128;
  const activity::PhaseScope phase({"trying the new head"});
  const int64_t count = std::min(kMostRows, job_.data.size());
  std::vector<int64_t> spread(count);
  for (int64_t index = 0; index < count; ++index) spread[index] = index * job_.data.size() / count;
  const std::optional<EvalSums> sums = sums_of({job_.data.rows.subset(spread)});
  if (!sums) return;

  // By chance alone, a correlation is seldom further from 0 than this.
  const double chance = 2 / std::sqrt(static_cast<double>(count));
  const double correlation = pearson_correlation(sums->outcomes);
  if (std::isnan(correlation) || correlation > -chance) return;
  together(world_, [&] {
    for (const Weight& weight : job_.model->layers().weights) {
      if (weight.name == job_.model->traits().head_matrix) parameters.negate(*weight.trained);
    }
  });
  log::note(fmt::format("The new head is negated, since its correlation with {} training rows was {:.2f}.",
                        count, correlation));
}

std::optional<EvalSums> LoadedModel::evaluation_sums() {
  if (scorer_) {
    std::optional<std::vector<PreferenceScorer::Scored>> own;
    together(world_, [&] { own = scorer_->evaluate_share(); });
    return scorer_->sum_over_ranks(own);
  }
  return sums_of(job_.eval_data);
}

std::optional<nlohmann::ordered_json> LoadedModel::evaluate() {
  const activity::PhaseScope phase({"evaluating"});
  const auto start = std::chrono::steady_clock::now();
  const std::optional<EvalSums> sums = evaluation_sums();
  if (!sums) return std::nullopt;

  nlohmann::ordered_json metrics = metrics_of(*job_.task, *sums);
  metrics["eval_runtime"] = seconds_since(start);
  return std::optional<nlohmann::ordered_json>(std::in_place, std::move(metrics));
}

std::string LoadedModel::predict(int64_t first, int64_t end) {
  std::vector<Row> rows;
  for (int64_t index = first; index < end; ++index) rows.push_back(job_.data.row(index));
  if (rows.empty()) return {};
  std::vector<std::string> lines;
  inference_plans_->attempt([&] {
    lines = generator_ ? predict_texts(*generator_, rows) : predict_from_scores(inference(), rows);
  });
  return fmt::format("{}\n", fmt::join(lines, "\n"));
}

std::string LoadedModel::stream(const Prompt& prompt, const std::function<void(std::string_view)>& show) {
  // A second attempt gives the same text, whose start has been shown.
  size_t shown = 0;
  std::string answer;
  inference_plans_->attempt([&] {
    size_t reached = 0;
    answer = generator_->stream(prompt, [&](std::string_view piece) {
      show(piece.substr(std::min(piece.size(), shown - reached)));
      reached += piece.size();
      shown = std::max(shown, reached);
    });
  });
  return answer;
}

std::vector<Sample> LoadedModel::samples() const {
  if (!job_.sample_generation || !sample_tokenizer_) return {};
  const activity::PhaseScope phase({"answering the report's prompts"});
  std::vector<Prompt> prompts;
  for (const std::span<const TokenId> ids : sample_prompts(job_))
    prompts.push_back({std::ssize(prompts), ids});
  Plan plan = inference_plans_->plan();
  plan.generated_rows = std::ssize(prompts);
  const Tokenizer& tokenizer = *sample_tokenizer_;
  const Generator generator({compute_, *job_.model, *job_.task, plan}, *job_.sample_generation, tokenizer, 0);
  std::vector<Sample> samples;
  try {
    for (std::string& answer : generator.answer(prompts))
      samples.push_back(
          {.prompt = tokenizer.decode(prompts[samples.size()].ids), .after = std::move(answer)});
  } catch (const c10::OutOfMemoryError&) {
    return {};
  }
  return activity::stop_signal() == 0 ? samples : std::vector<Sample>();
}

int64_t LoadedModel::rows_to_predict() const { return generator_ ? facts_.plan.generated_rows : kRowsInHand; }

}  // namespace ringtune
