#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace ringtune {

// Memory and work for each token. Memory is in elements of the compute dtype.
struct Cost {
  int64_t kept = 0;           // for the backward pass
  int64_t working = 0;        // on top of that, while the backward pass is here
  int64_t multiplies = 0;     // in the forward pass
  int64_t room = 0;           // kept too, where LoRA joins the frozen products
  int64_t idle_weights = 0;   // of the experts that a token does not go to
  int64_t scratch_bytes = 0;  // on top of `working`, whatever the number of tokens
  int64_t working_bytes = 0;  // on top of it for each token, whatever the dtype
};

// The cost of running `first` and then `second`.
inline Cost operator+(const Cost& first, const Cost& second) {
  return {first.kept + second.kept,
          std::max(first.working, second.working),
          first.multiplies + second.multiplies,
          first.room + second.room,
          first.idle_weights + second.idle_weights,
          std::max(first.scratch_bytes, second.scratch_bytes),
          std::max(first.working_bytes, second.working_bytes)};
}

// A block is attention, and then an MLP that may run in tiles.
struct BlockCost {
  struct AttentionShape {
    int64_t heads = 0;
    int64_t key_heads = 0;
    int64_t head_size = 0;
    bool has_dropout = false;
    int64_t window = 0;
    bool alters_scores = false;
    bool is_causal = true;
  };

  size_t stream = 0;  // which of a row's sequences passes through it
  int64_t width = 0;  // of its input, which is all that a recomputed block keeps
  Cost attention;     // without what the attention kernel takes, which follows from its shape
  Cost mlp;
  int64_t mlp_inputs = 0;  // all that a tiled MLP keeps
  Cost source;             // what cross-attention adds for each token of the first stream
  int64_t cached = 0;      // keys and values, while generating
  AttentionShape shape;
  int64_t state_bytes = 0;  // of a recurrent layer, for each sequence that is being generated
  int64_t shared = 0;       // what it passes to other blocks or takes besides its input, which is always kept

  int64_t multiplies() const { return attention.multiplies + mlp.multiplies; }
  int64_t multiplies_per_key() const { return shape.heads * shape.head_size; }
};

}  // namespace ringtune
