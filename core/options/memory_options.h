#pragma once

#include <cstdint>
#include <optional>

namespace ringtune {

// What is unset is the planner's choice.
struct MemoryOptions {
  std::optional<int64_t> memory_limit;       // bytes
  std::optional<int64_t> host_memory_limit;  // bytes
  std::optional<int64_t> micro_batch_tokens;
  std::optional<bool> gradient_checkpointing;
  std::optional<int64_t> recomputed_blocks;
  std::optional<bool> activation_offloading;
  std::optional<bool> offload_optimizer;
  std::optional<int64_t> mlp_tile_tokens;  // 0: never tile
  std::optional<int64_t> loss_chunk_tokens;
  std::optional<bool> keep_expanded_weights;
  std::optional<bool> stream_weights;
  std::optional<bool> shard_optimizer;
  std::optional<int64_t> per_device_eval_batch_size;
};

}  // namespace ringtune
