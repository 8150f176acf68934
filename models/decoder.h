#pragma once

#include "core/layers/attention.h"
#include "core/layers/model.h"

// What the decoder-only families have in common.
namespace ringtune {

class JsonFields;

struct DecoderConfig {
  // What a family assumes where config.json is silent.
  struct Defaults {
    std::string family;
    int64_t max_positions = 2048;
    std::optional<int64_t> key_value_heads;
    std::optional<int64_t> head_size;
    std::optional<double> rotary_share;  // none for a family that always rotates whole heads
  };
  DecoderConfig(const JsonFields& json, const Defaults& defaults);

  Model::Traits traits;
  int64_t width;
  int64_t mlp_width;
  int64_t blocks;
  bool tied;
  double attention_dropout;
  std::optional<int64_t> padding_id;
  HeadCounts heads{};
  RopeSettings rope;
};

// Declares the embedding and the heads.
class Decoder : public Model {
 public:
  Decoder(const DecoderConfig& config, bool lm_head_has_bias);

 protected:
  const LmHead& declare_lm_head() override;
  SequenceHead declare_sequence_head(int64_t outputs) override;

  Tensor embed_tokens(const Pass& pass) const { return embed_tokens_(pass); }

 private:
  Embedding embed_tokens_;
  bool lm_head_has_bias_;
};

template <class Block>
Tensor through_blocks(const Pass& pass, const ActivationCheckpointing& checkpointing,
                      const RopeSettings& rope, const std::vector<Block>& blocks, Tensor x) {
  const RotaryEmbedding rotation(pass, rope);
  BlockRunner run(checkpointing);
  for (const Block& block : blocks)
    x = run({x},
            [pass, rotation, &block](const Tensors& inputs) { return block(pass, rotation, inputs[0]); });
  return x;
}

}  // namespace ringtune
