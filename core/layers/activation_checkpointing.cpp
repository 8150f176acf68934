#include "core/layers/activation_checkpointing.h"

#include <c10/core/GradMode.h>

namespace ringtune {
namespace {

struct Kept {
  explicit Kept(const Tensors& inputs) {
    for (const Tensor& input : inputs) {
      values.push_back(detached(input));
      tracked.push_back(needs_gradient(input));
    }
  }

  Tensors values;
  std::vector<bool> tracked;
};

Tensor keeping_nothing(const Function& function, const Tensors& inputs) {
  const c10::NoGradGuard guard;
  return function(inputs);
}

// Calls visit(what cuts a tensor to the tile, work on that tile, the tile's inputs) for each tile.
template <class Visit>
void for_each_tile(const Pass& pass, const Tensors& values, int64_t tile_tokens, const TileWork& work,
                   const Visit& visit) {
  for (int64_t first = 0; first < values.front().size(0); first += tile_tokens) {
    const auto tile_of = [&](const Tensor& whole) {
      return whole.defined() ? whole.slice(0, first, first + tile_tokens) : whole;
    };
    const PackedSequences tokens{.dropout_keys = tile_of(pass.tokens.dropout_keys),
                                 .balance = pass.tokens.balance,
                                 .first_token = first};
    Tensors slices(values.size());
    std::ranges::transform(values, slices.begin(), tile_of);
    visit(tile_of, [&](const Tensors& inputs) { return work({pass.compute, tokens}, inputs); }, slices);
  }
}

}  // namespace

BlockRunner::BlockRunner(ActivationCheckpointing checkpointing) : left_(std::move(checkpointing)) {
  if (left_.offload != nullptr) left_.offload->clear();
}

Tensor BlockRunner::operator()(const Tensors& inputs, const Function& block) {
  Tensor output = run(inputs, block);
  if (left_.inspect) left_.inspect(inputs.front(), output);
  return output;
}

Tensor BlockRunner::run(const Tensors& inputs, const Function& block) {
  if (left_.recomputed_blocks-- <= 0) return block(inputs);

  Kept kept(inputs);
  const auto bring_back = left_.offload != nullptr ? left_.offload->put(kept.values.front()) : nullptr;
  const Tensor output = keeping_nothing(block, kept.values);
  if (bring_back) kept.values.front().reset();

  return with_backward(inputs, {output}, /*has_parameters=*/true, [=](const Tensors& gradients) {
    Tensors values = kept.values;
    if (bring_back) values.front() = bring_back();
    return backward_through(block, values, kept.tracked, gradients[0]);
  })[0];
}

Tensor in_tiles(const Pass& pass, const Tensors& inputs, const TileWork& work) {
  const int64_t tokens = inputs.front().size(0);
  if (pass.tile_tokens == 0 || tokens <= pass.tile_tokens) return work(pass, inputs);
  return recomputed_in_tiles(pass, inputs, pass.tile_tokens, work);
}

Tensor recomputed_in_tiles(const Pass& pass, const Tensors& inputs, int64_t tile_tokens,
                           const TileWork& work) {
  const Kept kept(inputs);
  const Tensor output = pass.compute.empty(inputs.front().sizes());
  for_each_tile(pass, kept.values, tile_tokens, work,
                [&](const auto& tile_of, const Function& tile, const Tensors& slices) {
                  tile_of(output).copy_(keeping_nothing(tile, slices));
                });

  return with_backward(inputs, {output}, /*has_parameters=*/true, [=](const Tensors& gradients) {
    Tensors grad_inputs(kept.values.size());
    for_each_tile(pass, kept.values, tile_tokens, work,
                  [&](const auto& tile_of, const Function& tile, const Tensors& slices) {
                    const Tensors found = backward_through(tile, slices, kept.tracked, tile_of(gradients[0]));
                    for (size_t i = 0; i < found.size(); ++i) {
                      if (!found[i].defined()) continue;
                      if (!grad_inputs[i].defined())
                        grad_inputs[i] = pass.compute.empty(kept.values[i].sizes());
                      tile_of(grad_inputs[i]).copy_(found[i]);
                    }
                  });
    return grad_inputs;
  })[0];
}

}  // namespace ringtune
