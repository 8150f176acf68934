// BART, and its relatives mBART, M2M100 (NLLB) and Pegasus, which have each norm before its part.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <cmath>

#include "models/config_fields.h"
#include "models/encoder_decoder.h"
#include "models/families.h"

namespace ringtune {
namespace {

using Norm = TransformerConfig::Norm;

constexpr double kNormEpsilon = 1e-5;
constexpr int64_t kFirstLearnedPosition = 2;

// Only models with learned positions normalise their embeddings, and have a classifier in transformers.
enum class Positions { kLearned, kSinesAfterPadding, kSines };

struct BartConfig {
  BartConfig(JsonFields fields, std::string family, Norm norm_place, Positions position_kind)
      : json(std::move(fields)),
        traits{.family = std::move(family),
               .kind = ModelKind::kEncoderDecoder,
               .vocabulary = size_field(json, "vocab_size", 50'265),
               .max_positions = size_field(json, "max_position_embeddings", 1024),
               .weight_deviation = json.get("init_std", 0.02),
               .head_matrix = "classification_head.out_proj.weight",
               .has_sequence_class = position_kind == Positions::kLearned},
        norm(norm_place),
        positions(position_kind),
        width(size_field(json, "d_model", 1024)),
        dropout(probability_field(json, "dropout", 0.1)),
        classifier_dropout(probability_field(json, "classifier_dropout")),
        padding_id(json.get<int64_t>("pad_token_id", 1)) {
    traits.decoder_start = token_field(json, "decoder_start_token_id", 2, traits.vocabulary);
    if (json.get("tie_word_embeddings", true)) tied_names.emplace_back("lm_head.weight");
    if (positions != Positions::kLearned && (width % 2 != 0 || width < 4))
      json.reject_value("d_model", "even, and at least 4");
    require_value(json, "is_decoder", false);
    require_value(json, "is_encoder_decoder", true);
  }

  TransformerConfig::Part attention(const std::string& module) const {
    return {module,
            {module + ".q_proj", module + ".k_proj", module + ".v_proj"},
            module + ".out_proj",
            module + "_layer_norm",
            dropout};
  }

  TransformerConfig block(const std::string& side) const {
    const int64_t heads = size_field(json, side + "_attention_heads", 16, 4096);
    if (width % heads != 0) json.reject_value(side + "_attention_heads", "a divisor of d_model");
    require_value(json, side + "_layerdrop", 0.0);
    return {.width = width,
            .heads = {heads, heads, width / heads},
            .mlp_width = size_field(json, side + "_ffn_dim", 4096),
            .norm = norm,
            .norm_epsilon = kNormEpsilon,
            .activation = gelu_field(json, "activation_function", "gelu"),
            .attention_dropout = probability_field(json, "attention_dropout"),
            .activation_dropout = probability_field(json, "activation_dropout"),
            .self_attention = attention("self_attn"),
            .cross_attention = side == "decoder" ? std::optional(attention("encoder_attn")) : std::nullopt,
            .mlp = {"", {"fc1"}, "fc2", "final_layer_norm", dropout}};
  }

  JsonFields json;
  Model::Traits traits;
  Norm norm;
  Positions positions;
  int64_t width;
  double dropout;
  double classifier_dropout;
  int64_t padding_id;
  std::vector<std::string> tied_names{"model.shared.weight", "model.encoder.embed_tokens.weight",
                                      "model.decoder.embed_tokens.weight"};
};

// Sines and then cosines, of frequencies that fall to 1 / 10000 over so many steps.
Tensor sinusoids(const Tensor& positions, int64_t width, int64_t steps) {
  const Tensor frequencies = at::arange(width / 2, positions.options().dtype(at::kDouble))
                                 .mul_(-std::log(10'000.0) / static_cast<double>(steps))
                                 .exp_();
  const Tensor angles = positions.unsqueeze(1).mul(frequencies);
  return at::cat({angles.sin().to(at::kFloat), angles.cos().to(at::kFloat)}, 1);
}

class BartStack {
 public:
  BartStack(Layers& layers, const BartConfig& config, const std::string& side)
      : embed_tokens{&layers.table("model." + side + ".embed_tokens", config.traits.vocabulary, config.width,
                                   config.tied_names),
                     config.json.get("scale_embedding", false) ? std::sqrt(config.width) : 1,
                     config.padding_id},
        positions_(config.positions),
        padding_id_(config.padding_id),
        dropout_("model." + side + ".embedded", config.dropout) {
    const std::string prefix = "model." + side + ".";
    if (positions_ == Positions::kLearned) {
      embed_positions_.table = &layers.table(
          prefix + "embed_positions", config.traits.max_positions + kFirstLearnedPosition, config.width);
      embedding_norm_.emplace(layers.layer_norm(prefix + "layernorm_embedding", config.width, kNormEpsilon));
    }
    const TransformerConfig block = config.block(side);
    for (int64_t index = 0; index < size_field(config.json, side + "_layers", 12, 4096); ++index)
      blocks.emplace_back(layers, block, fmt::format("{}layers.{}.", prefix, index));
    if (config.norm == Norm::kLayerNormBefore)
      final_norm_.emplace(layers.layer_norm(prefix + "layer_norm", config.width, kNormEpsilon));
  }

  Tensor operator()(BlockRunner& run, const BlockContext& context) const {
    Tensor x = dropout_(context.pass, embed(context.pass));
    for (const TransformerBlock& block : blocks) x = block(run, x, context);
    return final_norm_ ? (*final_norm_)(context.pass, x) : x;
  }

  Embedding embed_tokens;
  std::vector<TransformerBlock> blocks;

 private:
  Tensor embed(const Pass& pass) const {
    const Tensor tokens = embed_tokens(pass.compute, pass.tokens.ids);
    if (embedding_norm_) {
      return embedding_norm_->of_sum(
          pass, embed_positions_(pass.compute, pass.tokens.positions.add(kFirstLearnedPosition)), tokens);
    }
    const int64_t width = tokens.size(1);
    const Tensor waves = positions_ == Positions::kSines
                             ? sinusoids(pass.tokens.positions, width, width / 2)
                             : sinusoids(positions_after_padding(pass, padding_id_), width, width / 2 - 1)
                                   .masked_fill_(pass.tokens.ids.eq(padding_id_).unsqueeze(1), 0);
    return tokens.add(waves.to(tokens.scalar_type()));
  }

  Positions positions_;
  int64_t padding_id_;
  Embedding embed_positions_{};
  std::optional<LayerNorm> embedding_norm_;
  DropoutSite dropout_;
  std::optional<LayerNorm> final_norm_;
};

class Bart final : public EncoderDecoder<BartStack> {
 public:
  explicit Bart(const BartConfig& config) : EncoderDecoder(config), config_(config) {
    layers().unneeded = {"coder.version", "lm_head.", "final_logits_bias", "classification_head.",
                         "embed_positions."};
  }

 protected:
  const LmHead& declare_lm_head() override {
    Weight* bias = config_.positions == Positions::kSinesAfterPadding
                       ? nullptr
                       : &layers().weight({.name = "final_logits_bias",
                                           .shape = {1, traits().vocabulary},
                                           .start = Weight::Start::kZero,
                                           .is_buffer = true});
    return layers().lm_head("lm_head", *decoder().embed_tokens.table, bias);
  }

  SequenceHead declare_sequence_head(int64_t outputs) override {
    return TwoLayerHead{"classification_head.dense", "classification_head.out_proj",
                        config_.classifier_dropout, config_.classifier_dropout}
        .declare(layers(), config_.width, outputs);
  }

 private:
  BartConfig config_;
};

}  // namespace

std::unique_ptr<Model> declare_bart(const JsonFields& json) {
  BartConfig config(json, "Bart", Norm::kLayerNormAfter, Positions::kLearned);
  config.traits.default_labels = 3;
  // Old checkpoints of BART's relatives have its model_type, and differ by these.
  for (const char* key : {"normalize_before", "add_final_layer_norm", "static_position_embeddings"})
    require_value(json, key, false);
  require_value(json, "normalize_embedding", true);
  return std::make_unique<Bart>(config);
}

std::unique_ptr<Model> declare_mbart(const JsonFields& json) {
  BartConfig config(json, "MBart", Norm::kLayerNormBefore, Positions::kLearned);
  // A language code may follow the EOS.
  config.traits.pooled_token = token_field(json, "eos_token_id", 2, config.traits.vocabulary);
  config.traits.rotates_last_token = true;
  return std::make_unique<Bart>(config);
}

std::unique_ptr<Model> declare_m2m_100(const JsonFields& json) {
  constexpr std::string_view kDefaults = R"({"vocab_size": 128112, "activation_function": "relu",
    "attention_dropout": 0.1, "scale_embedding": true, "encoder_layerdrop": 0.05, "decoder_layerdrop": 0.05})";
  return std::make_unique<Bart>(BartConfig(with_defaults(json, kDefaults), "M2M100", Norm::kLayerNormBefore,
                                           Positions::kSinesAfterPadding));
}

std::unique_ptr<Model> declare_pegasus(const JsonFields& json) {
  return std::make_unique<Bart>(
      BartConfig(with_defaults(json, R"({"decoder_start_token_id": 0, "pad_token_id": 0})"), "Pegasus",
                 Norm::kLayerNormBefore, Positions::kSines));
}

}  // namespace ringtune
