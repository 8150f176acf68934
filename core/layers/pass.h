#pragma once

#include "core/layers/autograd.h"
#include "kernels/attention.h"
#include "kernels/device.h"

namespace ringtune {

class BalanceLoss;
class KvCache;

// How this rank computes, for a whole run.
struct Compute {
  Device& device;
  DType dtype;
  AttentionKernel attention;
  bool is_lora_zero = false;  // only without gradients: every B is zero, so LoRA's products may be left out

  Tensor empty(at::IntArrayRef sizes) const { return device.empty(sizes, scalar_type_of(dtype)); }
  // A matrix whose rows are each followed by `room` more elements.
  Tensor empty_with_room(int64_t rows, int64_t width, int64_t room) const {
    return empty({rows, width + room}).narrow(1, 0, width);
  }
};

// While generating: where a stream's keys and values are kept from one step to the next.
struct CacheAccess {
  KvCache* cache = nullptr;
  Tensor new_slots;  // int64, one for each token of this step
  // From the second step on: the slots that each query attends to, as CachedAttention takes them.
  Tensor lists;
  Tensor list_offsets;
  // A recurrent layer keeps a state for each sequence instead. These are int64, one for each sequence.
  KvCache* states = nullptr;
  Tensor old_states;  // from the second step on
  Tensor new_states;
};

// Sequences that lie end to end, without padding. The tensors are int64 [tokens], on the device.
struct PackedSequences {
  Tensor ids;  // undefined when all the stream's tokens are in the cache
  std::vector<int64_t> host_ids;
  Tensor positions;
  Tensor token_types;         // 1 in the second text of a pair; undefined where all are 0
  Tensor dropout_keys;        // undefined outside training, which turns all dropout off
  uint64_t dropout_seed = 0;  // for a kernel that draws its own masks
  SequenceOffsets offsets;
  std::vector<int64_t> whole_lengths;  // of the sequences, with their tokens that are in the cache
  // Where a sequence continues the start of another: all the tokens that each one sees, as int64 indices.
  Tensor seen_tokens;
  SequenceOffsets seen_offsets;
  // NEFTune: above 0, each sequence's embeddings get noise that is drawn from its key.
  double neftune_alpha = 0;
  std::vector<uint64_t> noise_keys;
  CacheAccess cached;
  BalanceLoss* balance = nullptr;  // where routers report, if that loss is taken
  int64_t first_token = 0;         // of a tile, in its micro-batch
};

// What a layer needs besides its input. What it refers to must last until the backward pass is over.
struct Pass {
  const Compute& compute;
  const PackedSequences& tokens;
  int64_t tile_tokens = 0;  // above 0, for in_tiles
};

}  // namespace ringtune
