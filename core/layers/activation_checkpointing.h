#pragma once

#include "core/layers/activation_offload.h"

// Activation checkpointing, also called gradient checkpointing: what the forward pass does not keep, and the
// backward pass computes again. It does not change the result.
namespace ringtune {

struct ActivationCheckpointing {
  int64_t recomputed_blocks = 0;  // counted from the model's first block
  int64_t mlp_tile_tokens = 0;
  ActivationOffload* offload = nullptr;  // holds the recomputed blocks' inputs, if the device does not
  // Sees each block's own input and its output, in the search for a number that is not finite.
  using Inspect = std::function<void(const Tensor&, const Tensor&)>;
  Inspect inspect;
};

// Runs a model's blocks in turn.
class BlockRunner {
 public:
  explicit BlockRunner(ActivationCheckpointing checkpointing);

  // `block` may be called again in the backward pass, so it captures passes and tensors by value. The first
  // input is the block's own; the others are shared between blocks.
  Tensor operator()(const Tensors& inputs, const Function& block);

 private:
  Tensor run(const Tensors& inputs, const Function& block);

  ActivationCheckpointing left_;
};

using TileWork = std::function<Tensor(const Pass&, const Tensors&)>;

// work(pass, inputs) on each tile of tokens in turn. It keeps only the inputs, and runs again in the
// backward pass. The result has the shape of the first input.
Tensor recomputed_in_tiles(const Pass& pass, const Tensors& inputs, int64_t tile_tokens,
                           const TileWork& work);

// The same for work that treats each token alone, if the pass has more tokens than its tile.
Tensor in_tiles(const Pass& pass, const Tensors& inputs, const TileWork& work);

}  // namespace ringtune
