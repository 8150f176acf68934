#pragma once

#include "models/transformer_block.h"

namespace ringtune {

// A model of two stacks. A Stack has `blocks`, and turns a BlockContext's tokens into their hidden states.
template <class Stack>
class EncoderDecoder : public Model {
 public:
  template <class Config>
  explicit EncoderDecoder(const Config& config)
      : Model(config.traits), encoder_(layers(), config, "encoder"), decoder_(layers(), config, "decoder") {}

  std::vector<BlockCost> block_costs() const override {
    std::vector<BlockCost> costs = costs_of(encoder_.blocks);
    std::ranges::copy(costs_of(decoder_.blocks), std::back_inserter(costs));
    return costs;
  }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Pass source{compute, streams.front(), checkpointing.mlp_tile_tokens};
    BlockRunner run(checkpointing);
    const Tensor encoded = source.tokens.ids.defined() ? encoder_(run, {source}) : Tensor();
    return decoder_(run, {{compute, streams.back(), checkpointing.mlp_tile_tokens}, source, {}, encoded});
  }

 protected:
  const Stack& decoder() const { return decoder_; }

 private:
  Stack encoder_;
  Stack decoder_;
};

}  // namespace ringtune
