#include "launcher/job/memory_needs.h"

#include <cmath>
#include <queue>

#include "core/generate/planned_tokens.h"
#include "core/infer/evaluation.h"
#include "core/memory/planner.h"
#include "core/optim/gradient_all_reduce.h"
#include "core/optim/optimizer.h"
#include "core/options/data_options.h"
#include "core/options/memory_options.h"
#include "core/support/json.h"
#include "core/support/units.h"
#include "core/tasks/preference_loss.h"
#include "core/weights/trained_weights.h"
#include "models/families.h"

namespace ringtune {
namespace {

// Tallies rows by the lengths of what the model will see.
class WorkloadTally {
 public:
  // Rows of more than `most_tokens` are passed over.
  WorkloadTally(const Job& job, int64_t rows_at_once, int64_t most_tokens = INT64_MAX)
      : task_(*job.task), rows_at_once_(rows_at_once), most_tokens_(most_tokens) {}

  int64_t rows() const { return rows_; }

  void add(const Dataset& rows, bool fills_steps) {
    for (int64_t index = 0; index < rows.size(); ++index) {
      const Row row = rows.row(index);
      if (!row.sequences.empty()) add(row, fills_steps);
    }
  }

  Workload finish(int ranks) {
    Workload load = load_;
    load.least_second_share = std::min(load.least_second_share, load.most_second_share);
    load.most_rows = std::max<int64_t>(1, std::ssize(longest_));
    load.mean_row = std::max<int64_t>(1, tokens_ / std::max<int64_t>(1, rows_));
    if (tokens_ > 0) {
      load.mean_second_share = static_cast<double>(second_tokens_) / static_cast<double>(tokens_);
      load.mean_targets_per_token = static_cast<double>(targets_) / static_cast<double>(tokens_);
    }
    int64_t step_tokens = 0;
    for (; !longest_.empty(); longest_.pop()) step_tokens += longest_.top();
    // Shares are even to within about a row. One that is larger takes another micro-batch.
    const int64_t share =
        std::min(step_tokens / ranks + load.longest_row, divide_up(load.most_rows, ranks) * load.longest_row);
    load.most_tokens = std::max<int64_t>(1, std::min(step_tokens, share));
    return load;
  }

 private:
  void add(const Row& row, bool fills_steps) {
    const auto [first, second, targets, texts, shared] = task_.size_of(row);
    if (first + second > most_tokens_) return;
    const auto tokens = static_cast<double>(first + second);
    load_.longest_row = std::max(load_.longest_row, first + second);
    load_.longest_sequence = std::max({load_.longest_sequence, first, second});
    load_.least_second_share = std::min(load_.least_second_share, static_cast<double>(second) / tokens);
    load_.most_second_share = std::max(load_.most_second_share, static_cast<double>(second) / tokens);
    load_.targets_per_token = std::max(load_.targets_per_token, static_cast<double>(targets) / tokens);
    load_.keys_per_token = std::max(load_.keys_per_token, 1 + static_cast<double>(shared) / tokens);
    load_.sequences_per_row = std::max(load_.sequences_per_row, texts);
    if (!fills_steps) return;

    rows_ += 1;
    tokens_ += first + second;
    second_tokens_ += second;
    targets_ += targets;
    longest_.push(first + second);
    if (std::ssize(longest_) > rows_at_once_) longest_.pop();
  }

  const Task& task_;
  int64_t rows_at_once_;
  int64_t most_tokens_;
  Workload load_{.longest_row = 1, .longest_sequence = 1, .least_second_share = 1, .targets_per_token = 0};
  int64_t rows_ = 0;
  int64_t tokens_ = 0;
  int64_t second_tokens_ = 0;
  int64_t targets_ = 0;
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> longest_;
};

Workload workload_of(const Job& job, int ranks) {
  const bool trains = job.trains();
  WorkloadTally tally(job, trains ? job.batches().most_rows_in_a_step() : kRowsInHand * ranks);
  tally.add(job.data.rows, /*fills_steps=*/true);
  tally.add(job.eval_data.rows, /*fills_steps=*/!trains);
  Workload load = tally.finish(ranks);
  if (job.packs) {
    const int64_t in_packs =
        divide_up(job.batches().batch_size() * job.options.data().max_length.value_or(0), ranks);
    load.most_tokens = std::min(load.most_tokens, in_packs + load.longest_row);
  }
  if (job.generation) {
    load.new_tokens = planned_new_tokens(*job.generation, job.answers);
    load.beams = job.generation->num_beams;
  }
  return load;
}

// Halves the longest row for as long as a rank's share of a step would often have no longer one.
std::vector<Workload> lighter_workloads(const Job& job, int ranks, int64_t longest_row) {
  constexpr double kOften = 0.2;
  const int64_t batch = job.batches().most_rows_in_a_step();
  const auto share = static_cast<double>(divide_up(batch, ranks));
  std::vector<Workload> loads;
  for (int64_t longest = longest_row; longest > 1;) {
    WorkloadTally tally(job, batch, longest / 2);
    tally.add(job.data.rows, /*fills_steps=*/true);
    if (tally.rows() == 0 ||
        std::pow(static_cast<double>(tally.rows()) / static_cast<double>(job.data.size()), share) < kOften)
      break;
    longest = loads.emplace_back(tally.finish(ranks)).longest_row;
  }
  return loads;
}

void add_streaming(const HostLayout& layout, MemoryNeeds& needs) {
  if (layout.table() == nullptr && layout.blocks().empty()) return;
  needs.table_bytes = layout.table_bytes();
  needs.streamed.push_back({.host = layout.bytes(0), .saved = layout.table_bytes()});
  int64_t freed = layout.table_bytes();
  int64_t slot = 0;
  for (const HostLayout::Block& block : layout.blocks()) {
    freed += block.resident_bytes;
    if (needs.on_gpu) slot = std::max(slot, block.bytes);
    needs.streamed.push_back({.host = block.start + block.bytes,
                              .saved = freed - slot * int64_t{WeightStream::kSlots},
                              .fetched = needs.streamed.back().fetched + block.bytes});
  }
}

// In the first epoch, when the reference has scored nothing yet.
int scoring_passes(const Job& job) {
  if (!job.has_reference()) return 0;
  return job.task->preference_loss()->needs().kl ? 3 : 1;
}

MemoryNeeds needs_of(const Job& job, Model& model, const Parameters& parameters, const WeightSource& source,
                     const TrainingMethod& method, const DeviceSpec& device) {
  const Layers& layers = model.layers();
  const auto format = [&](WeightStorage storage) {
    return weight_format(method.peft, device.dtype, device.on_gpu, storage);
  };
  const auto without_room = [&](WeightStorage storage) {
    return base_weight_bytes(layers, source,
                             weight_format(method.peft, device.dtype, /*on_gpu=*/false, storage));
  };
  MemoryNeeds needs{
      .on_gpu = device.on_gpu,
      .trains = job.trains(),
      .ranks = device.ranks,
      .node_ranks = device.node_ranks,
      .threads = device.threads,
      .attention = device.attention,
      .element_bytes = size_of(device.dtype),
      .held_bytes = device.held_bytes,
      .fp8 = method.peft.fp8,
      .stored_weight_bytes = base_weight_bytes(layers, source, format(WeightStorage::kCompact)),
      .expanded_weight_bytes = base_weight_bytes(layers, source, format(WeightStorage::kExpanded)),
      .are_stored_expanded =
          !method.peft.fp8 && without_room(WeightStorage::kCompact) == without_room(WeightStorage::kExpanded),
      .loading_bytes = loading_bytes(layers, source, format(WeightStorage::kCompact)),
      .trained_values = parameters.length(),
      .trains_all_weights = job.trains() && !method.peft.use_peft,
      .has_frozen_copy =
          job.has_reference() && (job.trains() ? method.peft.use_peft : job.adapter.has_value()),
      .scoring_passes = scoring_passes(job),
      .blocks = model.block_costs(),
      .scores_per_target = job.task->scores_per_target(),
      .workload = workload_of(job, device.ranks)};
  add_streaming(HostLayout(layers, source, format(WeightStorage::kCompact)), needs);
  if (device.rates) needs.rates = *device.rates;
  if (job.trains()) {
    needs.lighter_workloads = lighter_workloads(job, device.ranks, needs.workload.longest_row);
    needs.all_reduce_bytes =
        GradientAllReduce::bytes(parameters, method.optimizer.all_reduce_dtype, device.ranks);
    needs.optimizer_bytes = Optimizer::state_bytes(parameters, method.optimizer);
    needs.sharded_optimizer_bytes = Optimizer::state_bytes(parameters, method.optimizer, device.ranks);
    needs.optimizer_staging_bytes = Optimizer::staging_bytes(parameters, method.optimizer);
  }
  return needs;
}

}  // namespace

MemoryNeeds memory_needs(const Job& job, const JobWeights& weights, const DeviceSpec& device) {
  return needs_of(job, *job.model, weights.parameters(), weights.source(), TrainingMethod(job.options),
                  device);
}

MemoryNeeds memory_needs_without_weights(const Job& job, const TrainingMethod& method,
                                         const DeviceSpec& device) {
  const std::unique_ptr<Model> model = declare_model(*job.config);
  Layers& layers = model->layers();
  std::optional<AdapterConfig> adapter = job.adapter;
  if (!adapter && method.peft.use_peft) adapter.emplace(method.peft, layers);
  job.task->add_head(*model, adapter ? &*adapter : nullptr, job.saved_adapter.get());

  const WeightSource source(job.files.name(), {}, {.dtype = stored_dtype_of(job)});
  source.locate(layers);
  Parameters parameters;
  if (adapter) {
    attach_adapter(layers, *adapter, job.options, parameters);
    if (job.saved_adapter) job.saved_adapter->check(layers, parameters);
  } else {
    train_all_weights(layers, parameters);
  }
  return needs_of(job, *model, parameters, source, method, device);
}

PlanChoices plan_choices(const MemoryOptions& memory, const OptimizerOptions& optimizer) {
  PlanChoices choices{.micro_batch_tokens = memory.micro_batch_tokens,
                      .recomputed_blocks = memory.recomputed_blocks,
                      .keep_expanded_weights = memory.keep_expanded_weights,
                      .offload_activations = memory.activation_offloading,
                      .offload_optimizer = memory.offload_optimizer,
                      .mlp_tile_tokens = memory.mlp_tile_tokens,
                      .loss_chunk_rows = memory.loss_chunk_tokens,
                      .generated_rows = memory.per_device_eval_batch_size,
                      .shard_optimizer = memory.shard_optimizer,
                      .stream_weights = memory.stream_weights};
  // When true, it only permits what the planner does anyway.
  if (memory.gradient_checkpointing == false) choices.recomputed_blocks = 0;
  if (!choices.offload_optimizer && optimizer.is_paged()) choices.offload_optimizer = true;
  return choices;
}

PlanChoices plan_choices(const FrozenOptions& options) {
  return plan_choices(options.memory(), options.optimizer());
}

MemoryLimits memory_limits(const FrozenOptions& options, const MemoryNeeds& needs, const MemoryLimits& free) {
  return usable_memory(needs, free, options.memory().memory_limit, options.memory().host_memory_limit);
}

}  // namespace ringtune
