#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "core/layers/block_cost.h"
#include "kernels/attention.h"
#include "kernels/rates.h"

// How a rank computes its share of a step, and what that is decided from. No choice changes the result.
namespace ringtune {

// What a rank can be asked to compute. Tokens are those of all streams.
struct Workload {
  int64_t longest_row = 0;
  int64_t longest_sequence = 0;
  int64_t mean_row = 0;
  int64_t most_rows = 0;    // in a step
  int64_t most_tokens = 0;  // in a step
  // The range of the rows' share of tokens in the second stream.
  double least_second_share = 0;
  double most_second_share = 0;
  double targets_per_token = 1;  // at most
  // These two are above 1 where a row has two answers. The second sees the first one's prompt.
  double keys_per_token = 1;
  int64_t sequences_per_row = 1;

  // The most that one row takes while text is generated for it.
  int64_t new_tokens = 0;
  int64_t beams = 0;  // 0 when nothing is generated

  // Over all rows' tokens.
  double mean_second_share = 0;
  double mean_targets_per_token = 1;

  int64_t targets_among(int64_t tokens) const {
    return static_cast<int64_t>(std::ceil(static_cast<double>(tokens) * targets_per_token));
  }
};

// What streaming takes and saves with the embeddings on the host, and with each further block.
struct StreamedBytes {
  int64_t host = 0;     // in the node's one copy
  int64_t saved = 0;    // on the device, less the slots that blocks are fetched into
  int64_t fetched = 0;  // in one pass through the model
};

struct MemoryNeeds {
  bool on_gpu = false;
  bool trains = true;
  int ranks = 1;
  int node_ranks = 1;
  int threads = 1;
  AttentionKernel attention = AttentionKernel::kCpu;
  int64_t element_bytes = 4;    // of the compute dtype
  int64_t held_bytes = 0;       // what cuBLAS's workspaces hold already
  Rates rates{700e12, 2700e9};  // in the compute dtype. A GPU that is not known counts as an H100
  bool fp8 = false;

  int64_t stored_weight_bytes = 0;
  int64_t expanded_weight_bytes = 0;  // the base weights, if kept in the compute dtype
  bool are_stored_expanded = false;   // keeping them so then only adds room for LoRA
  int64_t loading_bytes = 0;          // on top of the weights, before there are activations
  // By the number of streamed blocks, from 0. Empty if no weight can stay on the host.
  std::vector<StreamedBytes> streamed;
  int64_t table_bytes = 0;  // of streamed embeddings, which pass through the device as they are loaded
  int64_t trained_values = 0;
  bool trains_all_weights = false;
  bool has_frozen_copy = false;  // of the trained values, as a reference
  int scoring_passes = 0;        // forward passes that a step takes besides its own
  int64_t all_reduce_bytes = 0;  // beside the gradients
  int64_t optimizer_bytes = 0;
  int64_t sharded_optimizer_bytes = 0;
  int64_t optimizer_staging_bytes = 0;  // on the device, when its state is offloaded

  std::vector<BlockCost> blocks;
  int64_t scores_per_target = 0;
  Workload workload;
  // The workloads of the steps that lack the longest rows, where those are rare. Each has shorter rows than
  // the one before.
  std::vector<Workload> lighter_workloads;
};

// What the user has fixed.
struct PlanChoices {
  std::optional<int64_t> micro_batch_tokens;
  std::optional<int64_t> recomputed_blocks;
  std::optional<bool> keep_expanded_weights;
  std::optional<bool> offload_activations;
  std::optional<bool> offload_optimizer;
  std::optional<int64_t> mlp_tile_tokens;
  std::optional<int64_t> loss_chunk_rows;
  std::optional<int64_t> generated_rows;
  std::optional<bool> shard_optimizer;
  std::optional<bool> stream_weights;
  std::optional<int64_t> streamed_blocks;  // with stream_weights true; unset, it means all
};

struct Plan {
  int64_t micro_batch_tokens = 0;  // a longer row goes alone
  int64_t planned_tokens = 0;      // the most in one pass: fewer when a step has fewer, more for such a row
  int64_t recomputed_blocks = 0;   // counted from the model's first block
  bool keep_expanded_weights = false;
  bool offload_activations = false;  // the recomputed blocks' inputs
  bool offload_optimizer = false;
  int64_t mlp_tile_tokens = 0;  // 0: whole
  int64_t loss_chunk_rows = 0;
  int64_t generated_rows = 1;  // rows that generate at once
  // What attention's workspaces may take for each token of micro_batch_tokens, counted in padded tokens.
  int64_t attention_room = 2;
  bool shard_optimizer = false;  // the one choice that all ranks must share
  bool stream_weights = false;   // the embeddings where they can be, and streamed_blocks
  int64_t streamed_blocks = 0;

  // How many rows one micro-batch may hold, given the length of its longest.
  int64_t most_rows(AttentionKernel kernel, int64_t longest) const {
    return std::max<int64_t>(1, attention_room * micro_batch_tokens / padded_length(kernel, longest));
  }
  bool operator==(const Plan&) const = default;
};

// What is settled once the weights and the optimiser are in place.
inline PlanChoices with_placement_of(const Plan& plan, PlanChoices choices) {
  choices.offload_optimizer = plan.offload_optimizer;
  choices.shard_optimizer = plan.shard_optimizer;
  choices.stream_weights = plan.stream_weights;
  choices.streamed_blocks = plan.streamed_blocks;
  return choices;
}

// A faster plan than the run's own, for the steps in which a rank has no longer row.
struct ShortRowPlan {
  int64_t longest_row = 0;
  Plan plan;
  int64_t tensor_bytes = 0;
};

struct MemoryLimits {
  int64_t device = 0;  // on a GPU, with the context and all else that is no tensor
  int64_t host = 0;    // for what is offloaded
};

}  // namespace ringtune
