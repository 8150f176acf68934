#include "core/memory/memory_use.h"

#include <array>
#include <cmath>
#include <span>

#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr int64_t kContextBytes = 840 * kMiB;  // with cuBLAS's handles and kernels, as measured on an H200
constexpr int64_t kNcclBytes = 384 * kMiB;
// Expandable segments leave few gaps.
constexpr int64_t kTensorsPerGap = 50;
// This covers a token's id, position, dropout key, target and loss.
constexpr int64_t kIndexBytesPerToken = 64;
// Each offloaded input starts on such a boundary.
constexpr int64_t kHostAlignment = 256;

// The memory that one micro-batch takes.
class PassMemory {
 public:
  PassMemory(const MemoryNeeds& needs, const Plan& plan, double second_share, bool trains)
      : needs_(needs), plan_(plan), trains_(trains), total_(plan.planned_tokens) {
    const double second = static_cast<double>(total_) * second_share;
    tokens_ = {total_ - static_cast<int64_t>(second), static_cast<int64_t>(std::ceil(second))};
  }

  int64_t logit_rows() const {
    return std::min(plan_.loss_chunk_rows, needs_.workload.targets_among(total_));
  }
  int64_t logits() const { return bytes(logit_rows() * needs_.scores_per_target); }

  // The fullest of the moments when the loss is taken and when each block's backward pass runs.
  int64_t peak() const {
    int64_t before = 0;
    for (const BlockCost& block : needs_.blocks) before += bytes(own(block) * block.shared);
    int64_t peak = 0;
    for (int64_t index = 0; const BlockCost& block : needs_.blocks) {
      const bool is_recomputed = index++ < plan_.recomputed_blocks;
      const int64_t input = bytes(own(block) * block.width);
      // A recomputed block has its output again, and an offloaded one the next input on its way.
      const int64_t extra = is_recomputed && trains_ ? input * (plan_.offload_activations ? 2 : 1) : 0;
      peak = std::max(peak, carried(block) + before + extra + while_running(block));
      if (!trains_ || (is_recomputed && plan_.offload_activations)) continue;
      before += is_recomputed ? input : kept(block);
    }
    // The final norm's input, the last input on its way out, and a chunk's states with their gradient.
    const BlockCost& last = needs_.blocks.back();
    const int64_t head =
        bytes(last.width * (own(last) * (plan_.offload_activations ? 1 : 0) + 6 * logit_rows()));
    // Rotation angles are float32.
    const int64_t indices = total_ * (kIndexBytesPerToken + 4 * last.shape.head_size);
    return indices + std::max(peak, carried(last) + before + head + logits());
  }

  int64_t offloaded() const {
    int64_t total = 0;
    for (const BlockCost& block : std::span(needs_.blocks).first(plan_.recomputed_blocks))
      total += bytes(own(block) * block.width) + kHostAlignment;
    return total;
  }

 private:
  int64_t bytes(int64_t elements) const { return elements * needs_.element_bytes; }
  int64_t own(const BlockCost& block) const { return tokens_.at(block.stream); }
  int64_t kept_by(const Cost& part) const {
    return part.kept + (needs_.on_gpu && plan_.keep_expanded_weights ? part.room : 0);
  }
  bool is_tiled(const BlockCost& block) const {
    return plan_.mlp_tile_tokens > 0 && plan_.mlp_tile_tokens < own(block);
  }

  // Throughout the backward pass: the final states, their gradient, and the gradient that is travelling back.
  // A decoder also has the encoder's result and its gradient. Trained embeddings keep their sum.
  int64_t carried(const BlockCost& block) const {
    const BlockCost& last = needs_.blocks.back();
    const int64_t encoded = block.stream > 0 ? 2 * tokens_[0] : 0;
    const int64_t embedded = last.stream > 0 && needs_.trains_all_weights ? total_ : 0;
    return bytes(last.width * (2 * own(last) + own(block) + encoded + embedded));
  }

  int64_t attention_kept(const BlockCost& block) const {
    // Float32 statistics for each head and norm.
    const int64_t attentions = block.source.kept > 0 || needs_.workload.keys_per_token > 1 ? 2 : 1;
    const int64_t statistics = 4 * (block.shape.heads * attentions + 6);
    return own(block) * statistics +
           bytes(own(block) * kept_by(block.attention) + tokens_[0] * block.source.kept);
  }

  int64_t kept(const BlockCost& block) const {
    return attention_kept(block) +
           bytes(own(block) * (is_tiled(block) ? block.mlp_inputs : kept_by(block.mlp)));
  }

  int64_t while_running(const BlockCost& block) const {
    const int64_t mlp = kept_by(block.mlp) + block.mlp.working + block.width;
    const int64_t in_mlp =
        is_tiled(block) ? 2 * own(block) * block.mlp_inputs + plan_.mlp_tile_tokens * (mlp + 2 * block.width)
                        : own(block) * mlp;
    const int64_t in_mixer =
        bytes(own(block) * (block.attention.working + block.width) + tokens_[0] * block.source.working) +
        own(block) * block.attention.working_bytes + block.attention.scratch_bytes + in_attention(block);
    // An FP8 product's operand has a byte for each value. The widest is less than what its part keeps.
    const int64_t codes = needs_.fp8 ? own(block) * std::max(block.attention.kept, block.mlp.kept) : 0;
    return attention_kept(block) +
           std::max(bytes(in_mlp) +
                        (is_tiled(block) ? plan_.mlp_tile_tokens : own(block)) * block.mlp.working_bytes +
                        block.mlp.scratch_bytes,
                    in_mixer) +
           codes;
  }

  // What attention takes while it runs. A shared prompt's keys and values are repeated, and for some kernels
  // its queries too.
  int64_t in_attention(const BlockCost& block) const {
    const BlockCost::AttentionShape& shape = block.shape;
    const int64_t tokens = own(block);
    const auto keys = static_cast<int64_t>(static_cast<double>(tokens) * needs_.workload.keys_per_token);
    if (keys == tokens)
      return in_kernel(shape, tokens, block.source.kept > 0 ? std::max(tokens_[0], tokens) : tokens);
    const int64_t repeated = bytes(2 * keys * shape.key_heads * shape.head_size);
    if (takes_fewer_queries(needs_.attention, shape.head_size, shape.alters_scores))
      return repeated + in_kernel(shape, tokens, keys);
    return repeated + bytes(4 * keys * shape.heads * shape.head_size) + in_kernel(shape, keys, keys);
  }

  // The attention kernel's gradients and workspaces.
  int64_t in_kernel(const BlockCost::AttentionShape& shape, int64_t queries, int64_t keys) const {
    const auto& [heads, key_heads, head_size, has_dropout, window, alters_scores, is_causal] = shape;
    const int64_t longest = needs_.workload.longest_sequence;
    const int64_t query_width = heads * head_size;
    const int64_t key_width = key_heads * head_size;
    const int64_t results = bytes(queries * query_width + 2 * keys * key_width);

    if (needs_.attention == AttentionKernel::kBlocks) return trains_ ? results : 0;
    if (attends_in_tiles(needs_.attention, needs_.element_bytes == 4, head_size,
                         {has_dropout && trains_, window > 0 && window < longest, is_causal, alters_scores}))
      return results + tiled_attention_bytes(queries, keys, longest, heads, head_size, alters_scores);
    if (!trains_ && needs_.attention != AttentionKernel::kEfficient) return bytes(longest * query_width);
    // The CPU's kernel works one sequence at a time, and copies its gradients into place.
    if (needs_.attention == AttentionKernel::kCpu)
      return results +
             bytes(std::min(longest, queries) * query_width + 2 * std::min(longest, keys) * key_width);

    const auto sequences = [&](int64_t length) {
      return needs_.workload.sequences_per_row *
             std::min(plan_.most_rows(needs_.attention, length), needs_.workload.most_rows);
    };
    // The GPU's kernels give each query head its own keys and values for a while, and sum in float32.
    const int64_t repeated = key_heads < heads ? bytes(2 * keys * query_width) : 0;
    if (needs_.attention == AttentionKernel::kFlash && suits_flash(head_size, has_dropout && trains_))
      return results + repeated + 4 * (queries + 128 * sequences(longest)) * (query_width + heads);
    // With dropout, the kernel's five operands and three results are padded.
    const int64_t padded = sequences(longest) * (longest + 64) * query_width;
    return results + 2 * repeated + 4 * 3 * padded + (has_dropout && trains_ ? bytes(8 * padded) : 0);
  }

  const MemoryNeeds& needs_;
  const Plan& plan_;
  bool trains_;
  int64_t total_;
  std::array<int64_t, 2> tokens_{};
};

// Memory is convex in how a micro-batch's tokens divide between the streams, so it is largest at an end.
template <int64_t (PassMemory::*Measure)() const>
int64_t over_streams(const MemoryNeeds& needs, const Plan& plan, bool trains) {
  const Workload& load = needs.workload;
  const int64_t first = (PassMemory(needs, plan, load.least_second_share, trains).*Measure)();
  if (load.most_second_share == load.least_second_share) return first;
  return std::max(first, (PassMemory(needs, plan, load.most_second_share, trains).*Measure)());
}

int64_t bytes_per_generated_row(const MemoryNeeds& needs) {
  const Workload& load = needs.workload;
  int64_t cached = 0;
  int64_t states = 0;
  int64_t largest_state = 0;
  for (const BlockCost& block : needs.blocks) {
    cached += block.cached * (load.beams * load.new_tokens + (block.stream == 0 ? load.longest_sequence : 1));
    cached += block.source.kept > 0 ? block.cached * load.longest_sequence : 0;
    states += block.state_bytes;
    largest_state = std::max(largest_state, block.state_bytes);
  }
  // Each beam has its scores, once more in float32, a token in flight and a list of its slots.
  const BlockCost& last = needs.blocks.back();
  const int64_t in_flight = last.attention.kept + last.mlp.kept + 4 * last.width;
  // The recurrent layer that is running has a few copies of its state.
  return load.beams * (states + 4 * largest_state) +
         needs.element_bytes * (cached + load.beams * (needs.scores_per_target + in_flight)) +
         4 * load.beams * (needs.scores_per_target + 3 * (load.longest_sequence + load.new_tokens));
}

// The libraries' own tensors: on the CPU, attention's tiles for each thread and float32 copies of 16-bit
// rows.
int64_t library_bytes(const MemoryNeeds& needs) {
  if (needs.on_gpu) return 32 * kMiB;
  const int64_t widened = needs.element_bytes < 4 ? 2 * kMiB + 1024 * needs.blocks.back().mlp.working : 0;
  const int64_t fp8_pieces =
      needs.fp8 ? 4 * kFp8PieceRows * (2 * needs.blocks.back().mlp.kept + kFp8PieceRows) : 0;
  return kMiB / 2 + 3 * kMiB / 2 * needs.threads + widened + fp8_pieces;
}

}  // namespace

int64_t fixed_overhead(const MemoryNeeds& needs) {
  return needs.on_gpu ? kContextBytes + (needs.ranks > 1 ? kNcclBytes : 0) : 0;
}

MemoryUse memory_use(const MemoryNeeds& needs, const Plan& plan, MemoryUse unstreamed) {
  if (!plan.stream_weights) return unstreamed;
  MemoryUse use = unstreamed;
  const StreamedBytes& streamed = needs.streamed.at(plan.streamed_blocks);
  use.weights -= streamed.saved;
  // On the CPU, the host's memory is the device's.
  (needs.on_gpu ? use.host_weights : use.weights) += divide_up(streamed.host, needs.node_ranks);
  use.workspaces += std::max<int64_t>(0, needs.table_bytes + needs.loading_bytes - use.tensors());
  if (needs.on_gpu) use.fragmentation = use.tensors() / kTensorsPerGap;
  return use;
}

MemoryUse memory_use(const MemoryNeeds& needs, const Plan& plan) {
  // The values to compute with, and unless those are float32, their masters.
  const int64_t masters =
      plan.shard_optimizer ? divide_up(needs.trained_values, needs.ranks) : needs.trained_values;
  MemoryUse use{
      .weights = plan.keep_expanded_weights ? needs.expanded_weight_bytes : needs.stored_weight_bytes,
      .trained_values = needs.trained_values * needs.element_bytes * (needs.has_frozen_copy ? 2 : 1) +
                        (needs.element_bytes == 4 ? 0 : 4 * masters),
      .gradients = needs.trains ? 4 * needs.trained_values + needs.all_reduce_bytes : 0,
      .optimizer = plan.offload_optimizer ? needs.optimizer_staging_bytes : optimizer_bytes(needs, plan),
      .logits = over_streams<&PassMemory::logits>(needs, plan, needs.trains)};
  use.activations = over_streams<&PassMemory::peak>(needs, plan, needs.trains) - use.logits;
  if (needs.workload.beams > 0) {
    const int64_t generating = over_streams<&PassMemory::peak>(needs, plan, false) +
                               plan.generated_rows * bytes_per_generated_row(needs);
    use.generation = std::max<int64_t>(0, generating - use.passing());
  }
  // The optimiser's state arrives after the weights.
  use.workspaces = needs.held_bytes + library_bytes(needs) +
                   std::max<int64_t>(0, needs.loading_bytes - use.passing() - use.optimizer);

  if (!needs.on_gpu) return memory_use(needs, plan, use);
  use.context = kContextBytes;
  use.nccl = fixed_overhead(needs) - kContextBytes;
  use.fragmentation = use.tensors() / kTensorsPerGap;
  if (plan.offload_activations)
    use.host_activations = over_streams<&PassMemory::offloaded>(needs, plan, true);
  if (plan.offload_optimizer) use.host_optimizer = optimizer_bytes(needs, plan);
  return memory_use(needs, plan, use);
}

}  // namespace ringtune
