// T5 and Flan-T5. They have no positions, only a learned bias on each score for the distance to its key.
#include <cmath>

#include "models/config_fields.h"
#include "models/encoder_decoder.h"
#include "models/families.h"

namespace ringtune {
namespace {

// T5 has no limit of its own.
constexpr int64_t kMostPositions = 16'384;

struct T5Config {
  explicit T5Config(JsonFields fields)
      : json(std::move(fields)),
        width(size_field(json, "d_model", 512)),
        traits{.family = "T5",
               .kind = ModelKind::kEncoderDecoder,
               .vocabulary = size_field(json, "vocab_size", 32'128),
               .max_positions = kMostPositions,
               .weight_deviation = json.get("initializer_factor", 1.0) / std::sqrt(width),
               .head_matrix = "classification_head.out_proj.weight",
               .overflows_float16 = true},
        dropout(probability_field(json, "dropout_rate", 0.1)),
        buckets(size_field(json, "relative_attention_num_buckets", 32, 4096)),
        reach(size_field(json, "relative_attention_max_distance", 128, kMostPositions)) {
    traits.decoder_start = token_field(json, "decoder_start_token_id", 0, traits.vocabulary);
    if (json.get("tie_word_embeddings", true)) tied_names.emplace_back("lm_head.weight");
    if (buckets < 4 || reach <= buckets / 2)
      json.reject_value("relative_attention_num_buckets", "at least 4, and below twice the max_distance");
    require_value(json, "is_encoder_decoder", true);
  }

  TransformerConfig::Part attention(const std::string& layer, const std::string& name) const {
    const std::string module = layer + name;
    return {
        module, {module + ".q", module + ".k", module + ".v"}, module + ".o", layer + "layer_norm", dropout};
  }

  TransformerConfig block(bool is_decoder) const {
    const auto form = json.get<std::string>("feed_forward_proj", "relu");
    const bool is_gated = form == "gated-gelu";
    if (!is_gated && form != "relu") json.reject_value("feed_forward_proj", "relu or gated-gelu");
    const int64_t heads = size_field(json, "num_heads", 8, 4096);
    const std::string last = is_decoder ? "layer.2." : "layer.1.";
    const std::string mlp = last + "DenseReluDense.";
    return {.width = width,
            .heads = {heads, heads, size_field(json, "d_kv", 64, kLargestCachedHead)},
            .mlp_width = size_field(json, "d_ff", 2048),
            .norm = TransformerConfig::Norm::kRmsNormBefore,
            .norm_epsilon = positive_field(json, "layer_norm_epsilon", 1e-6),
            .activation = gelu_field(json, "dense_act_fn", is_gated ? "gelu_new" : "relu"),
            .attention_dropout = dropout,
            .activation_dropout = dropout,
            .self_attention = attention("layer.0.", "SelfAttention"),
            .cross_attention =
                is_decoder ? std::optional(attention("layer.1.", "EncDecAttention")) : std::nullopt,
            .mlp = {"", is_gated ? std::vector{mlp + "wi_0", mlp + "wi_1"} : std::vector{mlp + "wi"},
                    mlp + "wo", last + "layer_norm", dropout},
            .attention_has_bias = false,
            .mlp_has_bias = false,
            .is_gated = is_gated,
            .mlp_output_keeps_precision = true,
            .has_position_bias = true};
  }

  // Near keys have a bucket each, and far ones share buckets that grow with the distance.
  int64_t bucket_of(int64_t distance, bool is_decoder) const {
    const int64_t count = is_decoder ? buckets : buckets / 2;
    const int64_t first = !is_decoder && distance > 0 ? count : 0;
    const int64_t far = is_decoder ? std::max<int64_t>(-distance, 0) : std::abs(distance);
    const int64_t exact = count / 2;
    if (far < exact) return first + far;
    // In float32, as in transformers, since some distances lie just on a bucket's edge.
    const float share = std::log(static_cast<float>(far) / static_cast<float>(exact)) /
                        static_cast<float>(std::log(static_cast<double>(reach) / static_cast<double>(exact)));
    return first +
           std::min(exact + static_cast<int64_t>(share * static_cast<float>(count - exact)), count - 1);
  }

  JsonFields json;
  int64_t width;
  Model::Traits traits;
  double dropout;
  int64_t buckets;
  int64_t reach;
  std::vector<std::string> tied_names{"shared.weight", "encoder.embed_tokens.weight",
                                      "decoder.embed_tokens.weight"};
};

class T5Stack {
 public:
  T5Stack(Layers& layers, const T5Config& config, const std::string& side)
      : embed_tokens{
            &layers.table(side + ".embed_tokens", config.traits.vocabulary, config.width, config.tied_names)},
        first_dropout_(side + ".embedded", config.dropout),
        last_dropout_(side + ".output", config.dropout) {
    const bool is_decoder = side == "decoder";
    const TransformerConfig block = config.block(is_decoder);
    int64_t count = size_field(config.json, "num_layers", 6, 4096);
    if (is_decoder) count = size_field(config.json, "num_decoder_layers", count, 4096);
    for (int64_t index = 0; index < count; ++index)
      blocks.emplace_back(layers, block, fmt::format("{}.block.{}.", side, index));
    bias_ = &layers.table(side + ".block.0.layer.0.SelfAttention.relative_attention_bias", config.buckets,
                          block.heads.query);
    for (int64_t distance = -config.reach; distance <= config.reach; ++distance)
      buckets_.push_back(config.bucket_of(distance, is_decoder));
    final_norm_ = layers.rms_norm(side + ".final_layer_norm", config.width, block.norm_epsilon);
  }

  Tensor operator()(BlockRunner& run, BlockContext context) const {
    const Pass& pass = context.pass;
    context.position_bias =
        bias_->tracked().t().index_select(1, pass.compute.device.upload<int64_t>(buckets_));
    Tensor x = first_dropout_(pass, embed_tokens(pass.compute, pass.tokens.ids));
    for (const TransformerBlock& block : blocks) x = block(run, x, context);
    return last_dropout_(pass, final_norm_(pass, x));
  }

  Embedding embed_tokens;
  std::vector<TransformerBlock> blocks;

 private:
  const Weight* bias_;
  std::vector<int64_t> buckets_;  // by distance
  RmsNorm final_norm_{};
  DropoutSite first_dropout_;
  DropoutSite last_dropout_;
};

class T5 final : public EncoderDecoder<T5Stack> {
 public:
  explicit T5(const T5Config& config)
      : EncoderDecoder(config),
        width_(config.width),
        classifier_dropout_(probability_field(config.json, "classifier_dropout")),
        scales_for_head_(
            config.json.get("scale_decoder_outputs", config.json.get("tie_word_embeddings", true))) {
    layers().unneeded = {"EncDecAttention.relative_attention_bias", "lm_head.", "classification_head."};
  }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Tensor states = EncoderDecoder::hidden_states(compute, streams, checkpointing);
    return scales_for_head_ ? states.div(std::sqrt(width_)) : states;
  }

 protected:
  const LmHead& declare_lm_head() override {
    return layers().lm_head("lm_head", *decoder().embed_tokens.table);
  }

  SequenceHead declare_sequence_head(int64_t outputs) override {
    scales_for_head_ = false;
    layers().rename("", "transformer.");
    return TwoLayerHead{"classification_head.dense", "classification_head.out_proj", classifier_dropout_,
                        classifier_dropout_}
        .declare(layers(), width_, outputs);
  }

 private:
  int64_t width_;
  double classifier_dropout_;
  bool scales_for_head_;
};

}  // namespace

std::unique_ptr<Model> declare_t5(const JsonFields& json) { return std::make_unique<T5>(T5Config(json)); }

}  // namespace ringtune
