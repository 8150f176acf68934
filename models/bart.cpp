// BART: an encoder and a decoder with learned positions, and a LayerNorm after each residual sum.
#include <cmath>

#include "core/layers/activations.h"
#include "core/layers/attention.h"
#include "models/config_fields.h"
#include "models/families.h"

namespace ringtune {
namespace {

constexpr double kNormEpsilon = 1e-5;
constexpr int64_t kFirstPosition = 2;

// The encoder's or the decoder's sizes.
struct Side {
  Side(const JsonFields& json, const std::string& name, int64_t width)
      : prefix("model." + name + "."),
        is_decoder(name == "decoder"),
        blocks(size_field(json, name + "_layers", 12, 4096)),
        mlp_width(size_field(json, name + "_ffn_dim", 4096)),
        heads(size_field(json, name + "_attention_heads", 16, 4096)) {
    if (width % heads != 0) json.reject_value(name + "_attention_heads", "a divisor of d_model");
    require_value(json, name + "_layerdrop", 0.0);
  }

  std::string prefix;
  bool is_decoder;
  int64_t blocks;
  int64_t mlp_width;
  int64_t heads;
};

Model::Traits traits_of(const JsonFields& json) {
  const int64_t vocabulary = size_field(json, "vocab_size", 50'265);
  const auto start = json.get<int64_t>("decoder_start_token_id", 2);
  if (start < 0 || start >= vocabulary) json.reject_value("decoder_start_token_id", "an id below vocab_size");
  return {.family = "Bart",
          .kind = ModelKind::kEncoderDecoder,
          .vocabulary = vocabulary,
          .max_positions = size_field(json, "max_position_embeddings", 1024),
          .weight_deviation = json.get("init_std", 0.02),
          .decoder_start = static_cast<int32_t>(start),
          .head_matrix = "classification_head.out_proj.weight",
          .default_labels = 3};
}

struct Config {
  explicit Config(const JsonFields& json)
      : traits(traits_of(json)),
        width(size_field(json, "d_model", 1024)),
        encoder(json, "encoder", width),
        decoder(json, "decoder", width),
        activation(gelu_field(json, "activation_function", "gelu")),
        dropout(probability_field(json, "dropout", 0.1)),
        attention_dropout(probability_field(json, "attention_dropout")),
        activation_dropout(probability_field(json, "activation_dropout")),
        classifier_dropout(probability_field(json, "classifier_dropout")),
        embedding_scale(json.get("scale_embedding", false) ? std::sqrt(width) : 1),
        padding_id(json.get<int64_t>("pad_token_id", 1)) {
    if (json.get("tie_word_embeddings", true)) tied_names.emplace_back("lm_head.weight");
    // Old checkpoints of BART's relatives have its model_type, and differ by these.
    for (const char* key :
         {"normalize_before", "add_final_layer_norm", "static_position_embeddings", "is_decoder"})
      require_value(json, key, false);
    require_value(json, "normalize_embedding", true);
    require_value(json, "is_encoder_decoder", true);
  }

  Model::Traits traits;
  int64_t width;
  Side encoder;
  Side decoder;
  GeluForm activation;
  double dropout;
  double attention_dropout;
  double activation_dropout;
  double classifier_dropout;
  double embedding_scale;
  int64_t padding_id;
  std::vector<std::string> tied_names{"model.shared.weight", "model.encoder.embed_tokens.weight",
                                      "model.decoder.embed_tokens.weight"};
};

// How each part of a block ends: norm(x + dropout(linear(input))).
struct AddAndNorm {
  AddAndNorm(Layers& layers, const Config& config, const std::string& module, int64_t inputs,
             const std::string& norm_module)
      : linear(layers.linear("", {{module, config.width}}, inputs, true)),
        dropout(module + ".output", config.dropout),
        norm(layers.layer_norm(norm_module, config.width, kNormEpsilon)) {}

  Tensor operator()(const Pass& pass, const Tensor& x, const Tensor& input) const {
    return norm.of_sum(pass, x, linear(pass, input), dropout);
  }

  // The sum is kept, and has two gradients.
  Cost cost(bool shares_input) const {
    Cost cost = linear.cost(shares_input);
    cost.kept += linear.outputs();
    cost.working += linear.outputs();
    return cost;
  }

  const Linear& linear;
  DropoutSite dropout;
  LayerNorm norm;
};

class SelfAttention {
 public:
  SelfAttention(Layers& layers, const Config& config, const Side& side, const std::string& module)
      : heads_{side.heads, side.heads, config.width / side.heads},
        qkv_proj_(layers.linear(
            module + ".", {{"q_proj", config.width}, {"k_proj", config.width}, {"v_proj", config.width}},
            config.width, true)),
        attention_(module,
                   {side.is_decoder ? AttentionSpec::Kind::kCausal : AttentionSpec::Kind::kBidirectional,
                    heads_, config.attention_dropout}),
        out_(layers, config, module + ".out_proj", config.width, module + "_layer_norm") {}

  Tensor operator()(const Pass& pass, const Tensor& x) const {
    return out_(pass, x, attention_(pass, split_heads(pass, qkv_proj_(pass, x), heads_), pass.tokens));
  }

  BlockCost cost() const {
    return {.width = qkv_proj_.inputs,
            .attention = Cost{.kept = heads_.fused_width() + heads_.query_width()} + qkv_proj_.cost() +
                         out_.cost(/*shares_input=*/true),
            .shape = attention_.shape()};
  }

 private:
  HeadCounts heads_;
  const Linear& qkv_proj_;
  Attention attention_;
  AddAndNorm out_;
};

class CrossAttention {
 public:
  CrossAttention(Layers& layers, const Config& config, const std::string& module)
      : key_heads_{0, config.decoder.heads, config.width / config.decoder.heads},
        q_proj_(layers.linear(module + ".", {{"q_proj", config.width}}, config.width, true)),
        kv_proj_(layers.linear(module + ".", {{"k_proj", config.width}, {"v_proj", config.width}},
                               config.width, true)),
        attention_(module, {AttentionSpec::Kind::kCross,
                            {key_heads_.key_value, key_heads_.key_value, key_heads_.size},
                            config.attention_dropout}),
        out_(layers, config, module + ".out_proj", config.width, module + "_layer_norm") {}

  // `encoded` is undefined once its keys and values are in the cache.
  Tensor operator()(const Pass& pass, const Tensor& x, const Pass& source, const Tensor& encoded) const {
    Heads heads = encoded.defined() ? split_heads(source, kv_proj_(source, encoded), key_heads_) : Heads{};
    heads.query = q_proj_(pass, x).view({x.size(0), -1, key_heads_.size});
    return out_(pass, x, attention_(pass, heads, source.tokens));
  }

  void add_to(BlockCost& cost) const {
    cost.stream = 1;
    cost.attention =
        cost.attention + Cost{.kept = 2 * cost.width} + q_proj_.cost() + out_.cost(/*shares_input=*/true);
    cost.source = Cost{.kept = kv_proj_.outputs()} + kv_proj_.cost(/*shares_input=*/true);
    cost.cached = kv_proj_.outputs();
  }

 private:
  HeadCounts key_heads_;
  const Linear& q_proj_;
  const Linear& kv_proj_;
  Attention attention_;
  AddAndNorm out_;
};

class Block {
 public:
  Block(Layers& layers, const Config& config, const Side& side, const std::string& prefix)
      : self_attn_(layers, config, side, prefix + "self_attn"),
        fc1_(layers.linear(prefix, {{"fc1", side.mlp_width}}, config.width, true)),
        activation_(config.activation),
        activation_dropout_(prefix + "activation", config.activation_dropout),
        fc2_(layers, config, prefix + "fc2", side.mlp_width, prefix + "final_layer_norm") {
    if (side.is_decoder) encoder_attn_.emplace(layers, config, prefix + "encoder_attn");
  }

  Tensor operator()(const Pass& pass, const Tensor& input, const Pass& source, const Tensor& encoded) const {
    Tensor x = self_attn_(pass, input);
    if (encoder_attn_) x = (*encoder_attn_)(pass, x, source, encoded);
    return in_tiles(pass, {x}, [this](const Pass& tile, const Tensors& inputs) {
      return fc2_(tile, inputs[0], gelu(tile, fc1_(tile, inputs[0]), activation_, activation_dropout_));
    });
  }

  BlockCost cost() const {
    BlockCost cost = self_attn_.cost();
    if (encoder_attn_) encoder_attn_->add_to(cost);
    cost.mlp = Cost{.kept = fc1_.outputs()} + fc1_.cost() + fc2_.cost(/*shares_input=*/false);
    cost.mlp_inputs = cost.width;
    return cost;
  }

 private:
  SelfAttention self_attn_;
  std::optional<CrossAttention> encoder_attn_;
  const Linear& fc1_;
  GeluForm activation_;
  DropoutSite activation_dropout_;
  AddAndNorm fc2_;
};

class Stack {
 public:
  Stack(Layers& layers, const Config& config, const Side& side)
      : embed_tokens_{&layers.table(side.prefix + "embed_tokens", config.traits.vocabulary, config.width,
                                    config.tied_names),
                      config.embedding_scale, config.padding_id},
        embed_positions_{&layers.table(side.prefix + "embed_positions",
                                       config.traits.max_positions + kFirstPosition, config.width)},
        layernorm_embedding_(
            layers.layer_norm(side.prefix + "layernorm_embedding", config.width, kNormEpsilon)),
        dropout_(side.prefix + "embedded", config.dropout) {
    for (int64_t index = 0; index < side.blocks; ++index)
      blocks_.emplace_back(layers, config, side, fmt::format("{}layers.{}.", side.prefix, index));
  }

  std::vector<BlockCost> costs() const { return costs_of(blocks_); }
  const Weight& table() const { return *embed_tokens_.table; }

  // The encoder has nothing `encoded` to look at.
  Tensor operator()(BlockRunner& run, const Pass& pass, const Pass& source, const Tensor& encoded) const {
    Tensor x = embed(pass);
    for (const Block& block : blocks_) {
      x = run({x, encoded}, [pass, source, &block](const Tensors& inputs) {
        return block(pass, inputs[0], source, inputs[1]);
      });
    }
    return x;
  }

 private:
  Tensor embed(const Pass& pass) const {
    const Tensor positions = embed_positions_(pass.compute, pass.tokens.positions.add(kFirstPosition));
    return dropout_(
        pass, layernorm_embedding_.of_sum(pass, positions, embed_tokens_(pass.compute, pass.tokens.ids)));
  }

  Embedding embed_tokens_;
  Embedding embed_positions_;
  LayerNorm layernorm_embedding_;
  DropoutSite dropout_;
  std::vector<Block> blocks_;
};

class Bart final : public Model {
 public:
  explicit Bart(const Config& config)
      : Model(config.traits),
        config_(config),
        encoder_(layers(), config, config.encoder),
        decoder_(layers(), config, config.decoder) {
    layers().unneeded = {"coder.version", "lm_head.", "final_logits_bias", "classification_head."};
  }

  std::vector<BlockCost> block_costs() const override {
    std::vector<BlockCost> costs = encoder_.costs();
    std::ranges::copy(decoder_.costs(), std::back_inserter(costs));
    return costs;
  }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Pass source{compute, streams.front(), checkpointing.mlp_tile_tokens};
    BlockRunner run(checkpointing);
    const Tensor encoded = source.tokens.ids.defined() ? encoder_(run, source, source, {}) : Tensor();
    return decoder_(run, {compute, streams.back(), checkpointing.mlp_tile_tokens}, source, encoded);
  }

 protected:
  const LmHead& declare_lm_head() override {
    Weight& bias = layers().weight({.name = "final_logits_bias",
                                    .shape = {1, traits().vocabulary},
                                    .start = Weight::Start::kZero,
                                    .is_buffer = true});
    return layers().lm_head("lm_head", decoder_.table(), &bias);
  }

  SequenceHead declare_sequence_head(int64_t outputs) override {
    return [&dense = layers().head_linear("classification_head.dense", config_.width, config_.width, true),
            &out_proj = layers().head_linear("classification_head.out_proj", outputs, config_.width, true),
            first = DropoutSite("classification_head.input", config_.classifier_dropout),
            second = DropoutSite("classification_head.hidden", config_.classifier_dropout)](
               const Pass& pass, const Tensor& states) {
      return out_proj(pass, second(pass, dense(pass, first(pass, states)).tanh()));
    };
  }

 private:
  Config config_;
  Stack encoder_;
  Stack decoder_;
};

}  // namespace

std::unique_ptr<Model> declare_bart(const JsonFields& json) { return std::make_unique<Bart>(Config(json)); }

}  // namespace ringtune
