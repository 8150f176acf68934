#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <vector>

#include "kernels/device.h"

// Attention over rows that lie end to end (variable-length, or "packed", attention), through fused kernels.
// Tensors are [tokens, heads, head_size] and dense in their last dimension; keys and values may have fewer
// heads than queries.
namespace ringtune {

// kBlocks is ours, for float32 on the CPU. The others are LibTorch's.
enum class AttentionKernel { kBlocks, kCpu, kFlash, kEfficient };

// The GPU kernels size their workspaces by the number of sequences: the efficient one as if each were the
// longest, and flash with a tile to spare for each. A sequence counts as this many tokens there.
inline int64_t padded_length(AttentionKernel kernel, int64_t longest) {
  constexpr int64_t kTile = 128;
  if (kernel == AttentionKernel::kBlocks || kernel == AttentionKernel::kCpu) return 1;
  return kernel == AttentionKernel::kFlash ? kTile : std::max(longest, kTile / 2);
}

// On some cards flash attention's backward pass takes only these head sizes. Others go to the efficient
// kernel.
inline bool suits_flash(int64_t head_size, bool has_dropout) {
  return head_size <= 192 || (head_size == 256 && !has_dropout);
}

// What a call asks for that not every fused kernel has.
struct AttentionNeeds {
  bool has_dropout = false;
  bool is_windowed = false;  // a sequence is longer than the window
  bool is_causal = false;
  bool alters_scores = false;  // by a soft cap or a bias
};

// Whether a call runs in tiles of our own.
inline bool attends_in_tiles(AttentionKernel kernel, bool is_float32, int64_t head_size,
                             const AttentionNeeds& needs) {
  if (kernel == AttentionKernel::kBlocks) return false;
  if (needs.alters_scores) return true;
  if (kernel == AttentionKernel::kCpu) return needs.has_dropout || needs.is_windowed;
  // The efficient kernel's window reaches only backwards.
  const bool is_flash = kernel == AttentionKernel::kFlash && suits_flash(head_size, needs.has_dropout);
  return (needs.has_dropout && is_float32) || (needs.is_windowed && !needs.is_causal && !is_flash);
}

// Whether a causal call with fewer queries than keys runs as it is. Otherwise it gets a query for each key.
inline bool takes_fewer_queries(AttentionKernel kernel, int64_t head_size, bool alters_scores) {
  return kernel == AttentionKernel::kBlocks || (kernel == AttentionKernel::kFlash && !alters_scores &&
                                                suits_flash(head_size, /*has_dropout=*/false));
}

inline constexpr int64_t kAttentionTileElements = 0x20'0000;
inline constexpr int64_t kFewestTileQueries = 32;

// The most that a call in tiles holds besides its operands and results, in either pass. In self-attention
// both counts of tokens are the same. `longest` is over queries and keys.
inline int64_t tiled_attention_bytes(int64_t query_tokens, int64_t key_tokens, int64_t longest, int64_t heads,
                                     int64_t head_size, bool alters_scores = false) {
  const int64_t padded = std::min(2 * (query_tokens + key_tokens),
                                  std::max(2 * longest, kAttentionTileElements / (heads * head_size)));
  const int64_t scores = std::min(heads * padded * longest / 2,
                                  std::max(kAttentionTileElements, heads * kFewestTileQueries * longest));
  // A padded key has its value, their gradients and a copy in passing; 16 floats a head cover keys and
  // indices. A score has its probability and the gradients of both, and a cap's slope or a bias.
  return 4 * (padded * heads * (5 * head_size + 16) + (alters_scores ? 4 : 3) * scores);
}

// Where each sequence starts, and where the last one ends. None is empty.
struct SequenceOffsets {
  std::vector<int32_t> host;
  at::Tensor device;  // the same, int32
  int64_t longest = 0;
};

struct AttentionCall {
  AttentionKernel kernel;
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  const SequenceOffsets* queries;
  const SequenceOffsets* keys;
  float scale;         // of the scores
  bool causal;         // then a sequence's queries belong to its last keys; with dropout, to all of them
  int64_t window = 0;  // above 0, a query sees only the keys that are less than this far from it
  float soft_cap = 0;  // above 0, a score s becomes soft_cap * tanh(s / soft_cap)
  at::Tensor bias;     // float32, a PositionBias's values; may be undefined
  bool needs_bias_gradient = false;

  // Dropout on the probabilities. LibTorch's GPU kernels draw their own from `dropout_seed`; ours hash the
  // keys.
  DropoutMask dropout;
  uint64_t dropout_seed = 0;
};

struct AttentionResult {
  at::Tensor output;              // contiguous
  std::vector<at::Tensor> saved;  // what the kernel's backward pass wants besides
};

struct AttentionGradients {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  at::Tensor bias;  // if it is needed
};

inline PositionBias position_bias(const at::Tensor& values) {
  return values.defined() ? PositionBias{values.const_data_ptr<float>(), values.size(1) / 2} : PositionBias{};
}

AttentionResult attention_forward(Device& device, const AttentionCall& call);
AttentionGradients attention_backward(Device& device, const AttentionCall& call,
                                      const AttentionResult& result, const at::Tensor& grad_output);

}  // namespace ringtune
