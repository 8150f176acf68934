#include <nlohmann/json.hpp>

#include "core/batching/distributed_sampler.h"
#include "core/checkpoint/free_space.h"
#include "core/checkpoint/output_folder.h"
#include "core/memory/plan_text.h"
#include "core/memory/step_time.h"
#include "core/options/checkpoint_options.h"
#include "core/options/device_options.h"
#include "core/options/memory_options.h"
#include "core/options/optimizer_options.h"
#include "core/options/output_options.h"
#include "core/options/peft_options.h"
#include "core/options/slurm_options.h"
#include "core/report/header.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "distributed/collectives/together.h"
#include "distributed/slurm/slurm_request.h"
#include "kernels/devices/gpu_survey.h"
#include "launcher/commands/command.h"
#include "launcher/job/device_rates.h"
#include "launcher/job/shortage.h"
#include "launcher/job/worker.h"

namespace ringtune {
namespace {

int imagined_ranks(const FrozenOptions& options) {
  check_nproc(options.slurm(), options.device());
  return static_cast<int>(options.slurm().nodes *
                          options.slurm().gpus_per_node.value_or(options.device().nproc.value_or(1)));
}

AvailableDevice own_device(const Invocation& invocation, const FrozenOptions& options, int ranks) {
  Worker worker(invocation.world, options.device(), invocation.open_device);
  worker.connect();
  AvailableDevice device{worker.spec(), worker.free_memory(), worker.device().traits().name};
  // The ranks that --nproc would start share this node.
  const int sharing = ranks / invocation.world.size();
  device.free.host /= sharing;
  if (!device.spec.on_gpu) {
    device.free.device /= sharing;
    device.spec.rates = rates_of(worker.compute());
    device.spec.rates->flops /= sharing;
  }
  device.spec.threads = std::max(1, device.spec.threads / sharing);
  // Those ranks would connect NCCL too, which takes memory.
  const auto overhead = [&](int count) {
    return fixed_overhead({.on_gpu = device.spec.on_gpu, .ranks = count});
  };
  device.free.device -= overhead(ranks) - overhead(invocation.world.size());
  device.spec.ranks = ranks;
  device.spec.node_ranks *= sharing;
  return device;
}

// A bad output_dir is only a warning here: people plan before they have chosen a folder.
void check_output(const FrozenOptions& options, const MemoryNeeds& needs) {
  try {
    check_output_folder(options, output_of(options));
    if (options.checkpoint().resume_from_checkpoint.empty()) check_no_result(options);
    check_room(options, 4 * needs.trained_values);
  } catch (const Error& error) {
    log::warn(fmt::format("train would refuse this {}", error.what()));
  }
}

const char* method_name(const FrozenOptions& options) {
  if (!options.peft().use_peft) return "full";
  return options.peft().load_in_4bit ? "qlora" : "lora";
}

// The time of the training steps alone, without loading, evaluations, saves or the link between the ranks.
double training_seconds(const BatchSampler& batches, const MemoryNeeds& needs, const Plan& plan,
                        double balance) {
  const double tokens =
      static_cast<double>(batches.total_steps() * needs.workload.mean_row) * batches.mean_rows_in_a_step();
  return tokens / needs.ranks / balance * seconds_per_token(needs, plan);
}

// Whether the run gains nothing by rounding its base to 4 bits.
bool is_as_fast_unquantised(const Job& job, const DeviceSpec& device, const MemoryLimits& limits,
                            double seconds) {
  constexpr double kSameSpeed = 1.01;
  TrainingMethod method(job.options);
  if (!method.peft.load_in_4bit || job.config->has("quantization_config")) return false;
  method.peft.load_in_4bit = false;
  const MemoryNeeds needs = memory_needs_without_weights(job, method, device);
  // Weights that fit only by streaming take host memory, which 4 bits would spare.
  PlanChoices choices = plan_choices(job.options);
  choices.stream_weights = choices.stream_weights.value_or(false);
  const std::optional<Plan> plan = choose_plan(needs, choices, limits);
  return plan && seconds_per_token(needs, *plan) <= kSameSpeed * seconds;
}

void print_plan(const Job& job, const AvailableDevice& device) {
  const FrozenOptions& options = job.options;
  const BatchSampler batches = job.batches();
  const MemoryNeeds needs = memory_needs_without_weights(job, TrainingMethod(options), device.spec);
  check_output(options, needs);
  const MemoryLimits limits = memory_limits(options, needs, device.free);
  const std::optional<Plan> chosen = choose_plan(needs, plan_choices(options), limits);
  std::optional<Shortage> shortage;
  if (!chosen) shortage.emplace(job, device.spec, needs, limits);
  const Plan plan = shortage ? shortage->leanest : chosen.value_or(Plan{});
  const MemoryUse use = memory_use(needs, plan);
  const std::vector<ShortRowPlan> faster = short_row_plans(needs, plan_choices(options), limits, plan);
  const double balance =
      DistributedSampler(batches, job.data, *job.task, needs.blocks, device.spec.ranks).balance();
  const bool has_time = !shortage && device.spec.rates;
  const double seconds = training_seconds(batches, needs, plan, balance);
  const bool needs_no_4_bits =
      !shortage && is_as_fast_unquantised(job, device.spec, limits, seconds_per_token(needs, plan));

  if (options.output().json) {
    nlohmann::ordered_json result{
        {"fits", !shortage},
        {"task", job.task_type->name},
        {"method", method_name(options)},
        {"planned_memory_bytes", most_tensor_bytes(needs, plan, faster)},
        {"device_memory_bytes", use.total()},
        {"available_bytes", limits.device},
        {"host_memory_bytes", use.host()},
        {"node_host_memory_bytes", use.host() * needs.node_ranks},
        {"memory", as_json(use)},
        {"plan", as_json(plan)},
        {"speed_bound", describe_speed(needs, plan)},
        {"world_size", device.spec.ranks},
        {"rank_balance", balance},
        {"global_batch_size", batches.batch_size()},
        {"steps", batches.total_steps()},
        {"estimated_train_seconds", has_time ? nlohmann::ordered_json(seconds) : nullptr},
        {"as_fast_unquantised", needs_no_4_bits}};
    for (const Remedy& remedy : shortage ? shortage->remedies : std::vector<Remedy>{})
      result["remedies"].push_back({{"options", remedy.options}, {"device_memory_bytes", remedy.bytes}});
    print_result(result.dump() + "\n");
  } else {
    print_result(fmt::format("Task: {}\nMethod: {}, at a learning rate of {}\n", job.task_type->name,
                             method_of(options, job.config->has("quantization_config")),
                             options.optimizer().learning_rate));
  }
  if (!options.output().json && !shortage) {
    print_result(
        fmt::format("{} of {}, on {} in {}\nEach rank, on {}, where {} is available:\n{}Plan: {}\nSpeed is "
                    "bound by {}.\n",
                    count_of(batches.total_steps(), "step"), count_of(batches.batch_size(), batches.unit()),
                    count_of(device.spec.ranks, "rank"), name_of(device.spec.dtype), device.name,
                    format_bytes(limits.device), memory_table(needs, plan),
                    describe(plan, needs) + describe(faster), describe_speed(needs, plan)));
    if (has_time) print_result(fmt::format("Training takes an estimated {}.\n", format_duration(seconds)));
    if (needs_no_4_bits)
      print_result(
          "LoRA on the unquantised weights fits too, at the same speed. --load_in_4bit false spares the "
          "rounding to 4 bits.\n");
    if (balance < 0.95) {
      print_result(fmt::format(
          "Ranks would wait {:.0f}% of the time for the busiest. A larger batch evens that out.\n",
          100 * (1 - balance)));
    }
  }
  if (shortage) throw Error(ExitStatus::kDoesNotFit, shortage->message);
}

}  // namespace

void plan(const Invocation& invocation) {
  Communicator& world = invocation.world;
  const FrozenOptions& options = invocation.options;
  const bool imagines =
      !options.slurm().gpu.empty() || (options.device().device == DeviceChoice::kCuda &&
                                       options.memory().memory_limit && survey_gpus().gpus.empty());
  require_same(world, "whether they see a GPU", imagines ? "no" : "yes");
  int ranks = world.size();
  AvailableDevice device;
  together(world, [&] {
    if (world.size() == 1)
      ranks = imagines ? imagined_ranks(options) : static_cast<int>(local_ranks_wanted(options.device()));
    if (imagines) device = imagined_device(options, card_of(options.slurm().gpu), ranks);
  });
  if (!imagines) device = own_device(invocation, options, ranks);
  const Job job = open_job(world, options, {JobKind::kTrain, device.spec});
  // The model may have ruled float16 out.
  if (device.spec.dtype == DType::kFloat16 && job.options.device().dtype != Precision::kFloat16)
    device = imagines ? imagined_device(job.options, card_of(options.slurm().gpu), ranks)
                      : own_device(invocation, job.options, ranks);
  as_first_rank(world, [&] { print_plan(job, device); });
}

}  // namespace ringtune
