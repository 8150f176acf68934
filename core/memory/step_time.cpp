#include "core/memory/step_time.h"

#include "core/memory/memory_use.h"

namespace ringtune {
namespace {

// What other work costs, in the multiplications of a large product that take as long.
struct Prices {
  double start;           // of a product, for each element of its weight
  double launches = 0;    // the gaps between the kernels of one pass through a part of a block
  double expansion;       // of each element of a weight
  double activation;      // all kernels that a kept element passes through in one pass, LoRA's among them
  double attention;       // each of attention's own multiplications
  double frozen = 1;      // each multiplication by a block's frozen weight
  double offloaded_byte;  // to the host and back
};

Prices prices_of(const MemoryNeeds& needs) {
  if (!needs.on_gpu)
    return {.start = 32, .expansion = 32, .activation = 150, .attention = 1.5, .frozen = needs.fp8 ? 2.0 : 1};
  // A product of few rows leaves multiprocessors idle, and a faster card has more of them to fill.
  constexpr double kStartSeconds = 1.1e-12;
  constexpr double kLaunchSeconds = 30e-6;
  const double multiplies = needs.rates.flops / 2;
  const double element = static_cast<double>(needs.element_bytes) * multiplies / needs.rates.bytes;
  return {.start = kStartSeconds * multiplies,
          .launches = kLaunchSeconds * multiplies,
          .expansion = (needs.fp8 ? 4 : 1.25) * element,
          .activation = 3.5 * element,
          .attention = 2.4,
          .frozen = needs.fp8 ? 0.7 : 1,
          .offloaded_byte = 2 * multiplies / needs.rates.host_bytes};
}

// Copies of activations overlap the products, but not wholly. The optimiser's overlap nothing.
constexpr double kActivationCopyShare = 0.03;
constexpr double kOptimizerCopyShare = 0.01;
// Neither streaming nor sharding need cost time, but with either a run depends on more: on its node's memory,
// or for a save on every rank. So they are taken only for a gain.
constexpr double kReluctance = 0.01;
// What LoRA's own pass over the outputs adds to the activations' price.
constexpr double kUnjoinedShare = 0.1;
// Attention has two products in its forward pass, and five in its backward pass.
constexpr double kAttentionBackward = 2.5;

// A trained weight's gradient is one more product.
double passes_of(const MemoryNeeds& needs) {
  if (!needs.trains) return 1;
  return needs.trains_all_weights ? 3 : 2;
}

// A causal query sees half of its sequence. An encoder's sees all of it, and a decoder's the source too.
double seen_share(const MemoryNeeds& needs, const BlockCost& block) {
  if (needs.blocks.back().stream == 0) return 0.5;
  const double second = needs.workload.mean_second_share;
  return 1 - second + (block.stream > 0 ? second / 2 : 0);
}

// The blocks' work, on `tokens` at once.
StepTime blocks_time(const MemoryNeeds& needs, const Plan& plan, const Prices& prices, int64_t tokens) {
  const Workload& load = needs.workload;
  const bool expands = !plan.keep_expanded_weights && !needs.are_stored_expanded;
  const bool joins_lora = needs.on_gpu && plan.keep_expanded_weights;
  const bool is_tiled = plan.mlp_tile_tokens > 0 && plan.mlp_tile_tokens < plan.planned_tokens;

  StepTime time;
  // One pass through a part of a block, which sees this share of the tokens, of `rows` at once.
  const auto add_part = [&](double count, const Cost& part, double share, int64_t rows, double& cause) {
    const double weights = count * static_cast<double>(part.multiplies);
    const double all_weights = weights + count * static_cast<double>(part.idle_weights);
    cause += share * (weights * prices.frozen + count * static_cast<double>(part.kept) * prices.activation);
    if (part.room > 0 && needs.on_gpu && !joins_lora)
      time.expansion += kUnjoinedShare * share * count * static_cast<double>(part.kept) * prices.activation;
    if (part.multiplies == 0) return;
    time.small_passes += (all_weights * prices.start + count * prices.launches) / static_cast<double>(rows);
    if (expands)
      time.expansion +=
          (all_weights * prices.expansion + count * prices.launches / 4) / static_cast<double>(rows);
  };
  for (int64_t index = 0; const BlockCost& block : needs.blocks) {
    const double first_share = 1 - load.mean_second_share;
    const double share = block.stream > 0 ? load.mean_second_share : first_share;
    const double scores = share * seen_share(needs, block) * prices.attention *
                          static_cast<double>(2 * block.multiplies_per_key() * load.mean_row);
    const int64_t mlp_rows = is_tiled ? std::min(tokens, plan.mlp_tile_tokens) : tokens;
    const auto add_passes = [&](double count, double& cause) {
      add_part(count, block.attention, share, tokens, cause);
      add_part(count, block.source, first_share, tokens, cause);
      add_part(count, block.mlp, share, mlp_rows, cause);
      cause += scores * (count > 1 ? 1 + kAttentionBackward : 1);
    };
    add_passes(passes_of(needs), time.products);
    for (int pass = 0; pass < needs.scoring_passes; ++pass) add_passes(1, time.products);
    if (index++ < plan.recomputed_blocks) add_passes(1, time.recomputation);
    if (is_tiled && needs.trains) add_part(1, block.mlp, share, mlp_rows, time.tiling);
  }
  return time;
}

}  // namespace

StepTime step_time(const MemoryNeeds& needs, const Plan& plan) {
  const Workload& load = needs.workload;
  const Prices prices = prices_of(needs);
  const double passes = passes_of(needs) + needs.scoring_passes;
  const int64_t tokens = std::min({plan.planned_tokens, std::max(plan.micro_batch_tokens, load.mean_row),
                                   plan.most_rows(needs.attention, load.longest_sequence) * load.mean_row});

  StepTime time = blocks_time(needs, plan, prices, tokens);
  if (plan.stream_weights) {
    // The forward and the backward pass each fetch the blocks once, and wait as far as that takes longer.
    const double fetch = prices.offloaded_byte / 2 *
                         static_cast<double>(needs.streamed.at(plan.streamed_blocks).fetched) /
                         static_cast<double>(tokens);
    const double forward = time.products / passes;
    time.streaming =
        std::max(0.0, fetch - forward) +
        (needs.trains ? std::max(0.0, fetch - (time.products + time.recomputation - forward)) : 0);
  }
  const double head = passes * load.mean_targets_per_token *
                      static_cast<double>(needs.scores_per_target * needs.blocks.back().width);
  time.products += head;
  time.small_passes += head * prices.start / static_cast<double>(std::min(tokens, plan.loss_chunk_rows));

  if (plan.offload_activations) time.offloading += kActivationCopyShare * time.products;
  if (plan.offload_optimizer) {
    time.offloading += kOptimizerCopyShare * time.products +
                       prices.offloaded_byte * static_cast<double>(optimizer_bytes(needs, plan)) /
                           static_cast<double>(load.most_tokens);
  }
  time.reluctance =
      kReluctance * time.total() * ((plan.stream_weights ? 1 : 0) + (plan.shard_optimizer ? 1 : 0));
  return time;
}

}  // namespace ringtune
