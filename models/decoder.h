#pragma once

#include "core/layers/attention.h"
#include "core/layers/model.h"
#include "models/config_fields.h"

// What the decoder-only families have in common.
namespace ringtune {

struct DecoderConfig {
  // `family` is how transformers' class names begin.
  DecoderConfig(JsonFields fields, std::string family);

  // Reads a rotary embedding. Blocks name theirs by its place in `ropes`.
  void add_rope(const JsonFields& fields, int64_t head_size, std::optional<double> default_share = {});
  // Which blocks are of this `type` and not "full_attention": those that layer_types names, or else
  // `by_default`.
  std::vector<bool> blocks_of_type(const std::string& type,
                                   const std::function<bool(int64_t)>& by_default) const;
  // Each block's sliding window, or 0 for none.
  std::vector<int64_t> read_windows(const std::function<bool(int64_t)>& slides_by_default) const;
  RmsNorm declare_norm(Layers& layers, const std::string& module, int64_t size) const {
    return layers.rms_norm(module, size, norm.epsilon, norm.gain_offset);
  }

  JsonFields json;
  Model::Traits traits;
  int64_t width;
  int64_t blocks;
  bool tied;
  double attention_dropout;
  std::optional<int64_t> padding_id;
  HeadCounts heads;
  RmsNorm norm{};                // the settings that all its norms share
  std::vector<int64_t> windows;  // by block; 0 for none
  std::vector<bool> rotates;     // by block
  std::vector<RopeSettings> ropes;
  std::vector<JsonFields> rope_sources;  // the config that each was read from
  double embedding_scale = 1;
};

// Reads the heads of the whole model, or of one layer. `heads` has the defaults.
HeadCounts head_counts(const JsonFields& json, HeadCounts heads);

inline std::string block_prefix(int64_t index) { return fmt::format("model.layers.{}.", index); }

using Rotations = std::vector<RotaryEmbedding>;

// Declares the embedding and the heads.
class Decoder : public Model {
 public:
  explicit Decoder(const DecoderConfig& config, bool lm_head_has_bias = false);

  const DecoderConfig& config() const { return config_; }

 protected:
  const LmHead& declare_lm_head() override;
  SequenceHead declare_sequence_head(int64_t outputs) override;

  Tensor embed_tokens(const Pass& pass) const;
  Rotations rotations(const Pass& pass) const;

  template <class Block>
  Tensor through_blocks(const Pass& pass, const ActivationCheckpointing& checkpointing,
                        const std::vector<Block>& blocks, Tensor x) const {
    const Rotations angles = rotations(pass);
    BlockRunner run(checkpointing);
    for (const Block& block : blocks)
      x = run({x}, [pass, angles, &block](const Tensors& inputs) { return block(pass, angles, inputs[0]); });
    return x;
  }

 private:
  DecoderConfig config_;
  Embedding embed_tokens_;
  bool lm_head_has_bias_;
};

// A decoder that is only an embedding, its blocks and a last RMSNorm.
template <class Block>
class PlainDecoder final : public Decoder {
 public:
  template <class Config>
  explicit PlainDecoder(const Config& config)
      : Decoder(config), norm_(config.declare_norm(layers(), "model.norm", config.width)) {
    for (int64_t index = 0; index < config.blocks; ++index)
      blocks_.emplace_back(layers(), config, index, block_prefix(index));
  }

  std::vector<BlockCost> block_costs() const override { return costs_of(blocks_); }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Pass pass{compute, streams.front(), checkpointing.mlp_tile_tokens};
    return norm_(pass, through_blocks(pass, checkpointing, blocks_, embed_tokens(pass)));
  }

 private:
  std::vector<Block> blocks_;
  RmsNorm norm_;
};

}  // namespace ringtune
