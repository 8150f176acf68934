#include "core/memory/planner.h"

#include <algorithm>

#include "core/memory/step_time.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

// Plans whose estimates are this close count as equally fast.
constexpr double kSameSpeed = 1.005;
constexpr double kWorthAnotherPlan = 1.03;
constexpr int64_t kMostRecomputationLevels = 48;

using Values = std::vector<int64_t>;

Values micro_batch_sizes(const MemoryNeeds& needs) {
  // Matrix products are near their full rate at this size, so a larger one buys nothing. But the decoder of
  // an encoder-decoder often gets only a small part of the tokens.
  const int64_t on_the_cpu = needs.blocks.back().stream > 0 ? 4096 : 1024;
  int64_t size = needs.on_gpu ? 8192 : on_the_cpu;
  Values sizes;
  for (; size > needs.workload.longest_row; size /= 2) {
    sizes.push_back(size);
    if (size * 3 / 4 > needs.workload.longest_row) sizes.push_back(size * 3 / 4);
  }
  sizes.push_back(needs.workload.longest_row);
  return sizes;
}

Values recomputation_levels(const MemoryNeeds& needs, const PlanChoices& choices) {
  const int64_t blocks = std::ssize(needs.blocks);
  if (!needs.trains) return {0};
  if (choices.recomputed_blocks) return {std::min(*choices.recomputed_blocks, blocks)};
  if (needs.on_gpu && choices.offload_activations.value_or(false)) return {blocks};
  Values levels;
  for (int64_t level = 0; level < blocks; level += divide_up(blocks, kMostRecomputationLevels))
    levels.push_back(level);
  levels.push_back(blocks);
  return levels;
}

Values loss_chunk_sizes(const MemoryNeeds& needs) {
  const int64_t most_bytes = needs.on_gpu ? 512 * kMiB : 64 * kMiB;
  Values sizes;
  for (const int64_t divisor : {1, 4, 16})
    sizes.push_back(
        std::max<int64_t>(1, most_bytes / divisor / (needs.scores_per_target * needs.element_bytes)));
  return sizes;
}

// Short rows need more room than long ones to fill a micro-batch.
Values attention_rooms(const MemoryNeeds& needs) {
  const Workload& load = needs.workload;
  const int64_t least = Plan{}.attention_room;
  const int64_t enough = least * padded_length(needs.attention, load.mean_row) / load.mean_row;
  return enough > least ? Values{least, enough} : Values{least};
}

// A step is divided evenly and into whole rows, so it cannot fill every size.
int64_t tokens_in_a_pass(const Workload& load, int64_t micro_batch_tokens) {
  const int64_t room = std::min(micro_batch_tokens, load.most_tokens);
  const int64_t capacity =
      std::max(load.longest_row, std::min(room, room / load.mean_row * load.longest_row));
  const int64_t even = divide_up(load.most_tokens, divide_up(load.most_tokens, capacity));
  return std::clamp(divide_up(even, load.mean_row) * load.mean_row, load.longest_row, capacity);
}

// Evens out the loss's chunks. Their number stays the same, and the largest takes less memory.
int64_t even_loss_chunk(const Workload& load, const Plan& plan) {
  const int64_t targets = load.targets_among(plan.planned_tokens);
  if (targets <= plan.loss_chunk_rows) return plan.loss_chunk_rows;
  return divide_up(targets, divide_up(targets, plan.loss_chunk_rows));
}

// Every combination of the settings that the user left open.
class Candidates {
 public:
  Candidates(const MemoryNeeds& needs, const PlanChoices& choices) {
    const Workload& load = needs.workload;
    vary(&Plan::micro_batch_tokens, choices.micro_batch_tokens, micro_batch_sizes(needs));
    for (Plan& plan : plans_) plan.planned_tokens = tokens_in_a_pass(load, plan.micro_batch_tokens);
    vary(&Plan::attention_room, {}, attention_rooms(needs));
    vary(&Plan::recomputed_blocks, {}, recomputation_levels(needs, choices));
    // A user who has all blocks recomputed is short of memory, so the weights stay compact.
    const bool wants_memory =
        needs.trains && choices.recomputed_blocks.value_or(0) >= std::ssize(needs.blocks);
    vary(&Plan::keep_expanded_weights, choices.keep_expanded_weights,
         wants_memory || choices.stream_weights == true ? std::vector{false} : std::vector{true, false});

    if (needs.trains && needs.ranks > 1) vary(&Plan::shard_optimizer, choices.shard_optimizer, {false, true});

    // Offloading helps only a GPU: on the CPU, host memory is the device's memory.
    if (needs.on_gpu && needs.trains) {
      vary(&Plan::offload_activations, choices.offload_activations, {false, true});
      vary(&Plan::offload_optimizer, choices.offload_optimizer, {false, true});
    }
    Values tiles{0};
    for (const int64_t tile : {8192, 2048, 512, 128}) {
      if (tile < load.longest_row && (tile > 128 || !needs.on_gpu)) tiles.push_back(tile);
    }
    vary(&Plan::mlp_tile_tokens, choices.mlp_tile_tokens, tiles);
    vary(&Plan::loss_chunk_rows, choices.loss_chunk_rows, loss_chunk_sizes(needs));
    if (!choices.loss_chunk_rows) {
      for (Plan& plan : plans_) plan.loss_chunk_rows = even_loss_chunk(load, plan);
    }
  }

  std::vector<Plan> take() && { return std::move(plans_); }

 private:
  template <class T>
  void vary(T Plan::* setting, std::type_identity_t<std::optional<T>> fixed,
            const std::type_identity_t<std::vector<T>>& values) {
    std::vector<Plan> varied;
    for (Plan plan : plans_) {
      for (const T value : fixed ? std::vector<T>{*fixed} : values) {
        plan.*setting = value;
        varied.push_back(plan);
      }
    }
    plans_ = std::move(varied);
  }

  std::vector<Plan> plans_{Plan{}};
};

struct Sized {
  Plan plan;
  MemoryUse use;
};

// A candidate that streams as few blocks as make it fit. If no number does, it streams as many as the host
// can hold.
Sized with_streaming(const MemoryNeeds& needs, const PlanChoices& choices, const MemoryLimits& limits,
                     const Plan& plan) {
  const MemoryUse unstreamed = memory_use(needs, plan);
  const auto streaming = [&](int64_t blocks) {
    Sized sized{plan};
    sized.plan.stream_weights = true;
    sized.plan.streamed_blocks = blocks;
    sized.use = memory_use(needs, sized.plan, unstreamed);
    return sized;
  };
  Sized best{plan, unstreamed};
  if (needs.streamed.empty() || plan.keep_expanded_weights || choices.stream_weights == false) return best;
  const int64_t most = std::ssize(needs.streamed) - 1;
  if (choices.stream_weights) return streaming(choices.streamed_blocks.value_or(most));
  for (int64_t blocks = 0; blocks <= most && best.use.total() > limits.device; ++blocks) {
    const Sized more = streaming(blocks);
    if (more.use.host() > limits.host) break;
    if (more.use.total() < best.use.total()) best = more;
  }
  return best;
}

// Generates for as many rows at once as fit beside the rest of the plan.
Plan with_generated_rows(const MemoryNeeds& needs, const PlanChoices& choices, const MemoryLimits& limits,
                         Plan plan) {
  plan.generated_rows =
      choices.generated_rows.value_or(divide_up(needs.on_gpu ? 256 : 32, needs.workload.beams));
  while (plan.generated_rows > 1 && !memory_use(needs, plan).fits(limits))
    plan.generated_rows = plan.generated_rows * 3 / 4;
  return plan;
}

// Each token reads all weights, however many rows there are.
double generated_tokens_per_second(const MemoryNeeds& needs, const Plan& plan) {
  const int64_t rows = std::min(plan.generated_rows, divide_up(needs.workload.most_rows, needs.ranks));
  const int64_t on_device =
      needs.stored_weight_bytes + (needs.are_stored_expanded ? 0 : 2 * needs.expanded_weight_bytes);
  const auto fetched = static_cast<double>(needs.streamed.at(plan.streamed_blocks).fetched);
  return static_cast<double>(rows) /
         std::max(static_cast<double>(on_device) / needs.rates.bytes, fetched / needs.rates.host_bytes);
}

// A plan streams as few blocks as it can, which leaves little room for generation. Where nothing is trained,
// more are streamed if the extra rows make that faster.
Plan with_generation(const MemoryNeeds& needs, const PlanChoices& choices, const MemoryLimits& limits,
                     Plan plan) {
  if (needs.workload.beams == 0) return plan;
  Plan best = with_generated_rows(needs, choices, limits, plan);
  if (needs.trains || !needs.on_gpu || !plan.stream_weights || choices.stream_weights) return best;
  while (++plan.streamed_blocks < std::ssize(needs.streamed) && memory_use(needs, plan).fits(limits)) {
    const Plan more = with_generated_rows(needs, choices, limits, plan);
    if (generated_tokens_per_second(needs, more) > generated_tokens_per_second(needs, best)) best = more;
  }
  return best;
}

}  // namespace

MemoryLimits usable_memory(const MemoryNeeds& needs, const MemoryLimits& free,
                           std::optional<int64_t> memory_limit, std::optional<int64_t> host_memory_limit) {
  // Libraries take more as they go, and on the host so do the data and the allocator.
  const int64_t headroom = free.device / (needs.on_gpu ? 25 : 10);
  const int64_t device = fixed_overhead(needs) + needs.held_bytes + free.device - headroom;
  return {std::min(device, memory_limit.value_or(device)), host_memory_limit.value_or(free.host / 10 * 9)};
}

int64_t host_bytes_for_other_ranks(const MemoryNeeds& needs, const Plan& plan, int64_t node_blocks) {
  if (!needs.on_gpu || node_blocks < 0 || needs.streamed.empty()) return 0;
  return divide_up(needs.streamed.at(node_blocks).host, needs.node_ranks) -
         memory_use(needs, plan).host_weights;
}

std::optional<Plan> choose_plan(const MemoryNeeds& needs, const PlanChoices& choices,
                                const MemoryLimits& limits) {
  struct Rated {
    Plan plan;
    double time;
    int64_t bytes;
  };
  std::vector<Rated> fitting;
  for (const Plan& candidate : Candidates(needs, choices).take()) {
    const auto [plan, use] = with_streaming(needs, choices, limits, candidate);
    if (use.fits(limits)) fitting.push_back({plan, step_time(needs, plan).total(), use.total()});
  }
  if (fitting.empty()) return std::nullopt;

  const double fastest = std::ranges::min(fitting, {}, &Rated::time).time;
  std::erase_if(fitting, [&](const Rated& rated) { return rated.time > kSameSpeed * fastest; });
  const auto smallest =
      std::ranges::min(fitting, {}, [](const Rated& rated) { return std::pair(rated.bytes, rated.time); });
  return with_generation(needs, choices, limits, smallest.plan);
}

std::vector<ShortRowPlan> short_row_plans(const MemoryNeeds& needs, const PlanChoices& choices,
                                          const MemoryLimits& limits, const Plan& plan) {
  const MemoryLimits room{limits.device, memory_use(needs, plan).host()};
  PlanChoices fixed = with_placement_of(plan, choices);
  fixed.keep_expanded_weights = plan.keep_expanded_weights;
  std::vector<ShortRowPlan> plans;
  MemoryNeeds lighter = needs;
  for (const Workload& load : needs.lighter_workloads) {
    lighter.workload = load;
    const std::optional<Plan> faster = choose_plan(lighter, fixed, room);
    const Plan& otherwise = plans.empty() ? plan : plans.back().plan;
    if (faster &&
        kWorthAnotherPlan * step_time(lighter, *faster).total() < step_time(lighter, otherwise).total())
      plans.push_back({load.longest_row, *faster, memory_use(lighter, *faster).tensors()});
  }
  return plans;
}

Plan leanest_plan(const MemoryNeeds& needs, const PlanChoices& choices, int64_t host_limit) {
  std::optional<Plan> leanest;
  std::tuple<int64_t, int64_t, double> least;
  for (const Plan& candidate : Candidates(needs, choices).take()) {
    const auto [plan, use] = with_streaming(needs, choices, {0, host_limit}, candidate);
    const std::tuple own(std::max(use.host(), host_limit), use.total(), step_time(needs, plan).total());
    if (leanest && own >= least) continue;
    leanest = plan;
    least = own;
  }
  return leanest.value_or(Plan{});
}

std::optional<Plan> leaner_plan(const MemoryNeeds& needs, const Plan& plan, int64_t host_limit) {
  if (!needs.trains && plan.generated_rows > 1) {
    Plan fewer = plan;
    fewer.generated_rows /= 2;
    return fewer;
  }

  PlanChoices choices = with_placement_of(plan, {.generated_rows = 1});
  if (!plan.keep_expanded_weights) choices.keep_expanded_weights = false;
  const MemoryUse use = memory_use(needs, plan);
  host_limit = std::max(host_limit, use.host());
  if (const auto leaner = choose_plan(needs, choices, {use.total() - use.passing() / 3 - 1, host_limit}))
    return leaner;

  const Plan leanest = leanest_plan(needs, choices, host_limit);
  return memory_use(needs, leanest).total() < use.total() ? std::optional(leanest) : std::nullopt;
}

}  // namespace ringtune
