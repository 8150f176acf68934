#include "models/decoder.h"

#include "models/config_fields.h"
#include "models/rope_settings.h"

namespace ringtune {
namespace {

HeadCounts head_counts(const JsonFields& json, int64_t width, const DecoderConfig::Defaults& defaults) {
  HeadCounts heads{.query = size_field(json, "num_attention_heads", {}, 4096)};
  // Null means as many as the queries have, whatever the family's default.
  const bool is_named = json.json().contains("num_key_value_heads");
  heads.key_value = size_field(json, "num_key_value_heads",
                               is_named ? heads.query : defaults.key_value_heads.value_or(heads.query));
  heads.size = size_field(json, "head_dim", defaults.head_size.value_or(width / heads.query), kLargestHead);
  if (heads.query % heads.key_value != 0)
    json.reject_value("num_key_value_heads", "a divisor of num_attention_heads");
  if (heads.size % 2 != 0) json.reject_value("head_dim", "even, since RoPE rotates pairs");
  return heads;
}

int64_t rotary_size(const JsonFields& json, int64_t head_size, std::optional<double> default_share) {
  const std::string key = "partial_rotary_factor";
  const JsonFields rope = rope_fields(json);
  const JsonFields& holder = rope.has(key) ? rope : json;
  if (!default_share) require_value(holder, key, 1.0);

  const double share = positive_field(holder, key, default_share.value_or(1));
  const auto size = static_cast<int64_t>(static_cast<double>(head_size) * std::min(share, 1.0));
  if (share > 1 || size == 0 || size % 2 != 0)
    holder.reject_value(key, "a share of each head that is whole pairs");
  return size;
}

const Weight& declare_embedding(Layers& layers, const DecoderConfig& config) {
  Weight& table = layers.table("model.embed_tokens", config.traits.vocabulary, config.width);
  if (config.tied) table.tied_names = {table.name, "lm_head.weight"};
  table.is_only_looked_up = !config.tied;
  return table;
}

}  // namespace

DecoderConfig::DecoderConfig(const JsonFields& json, const Defaults& defaults)
    : traits{.family = defaults.family,
             .vocabulary = size_field(json, "vocab_size"),
             .max_positions = size_field(json, "max_position_embeddings", defaults.max_positions),
             .weight_deviation = json.get("initializer_range", 0.02),
             .head_matrix = "score.weight"},
      width(size_field(json, "hidden_size")),
      mlp_width(size_field(json, "intermediate_size")),
      blocks(size_field(json, "num_hidden_layers", {}, 4096)),
      tied(json.get("tie_word_embeddings", false)),
      attention_dropout(probability_field(json, "attention_dropout")),
      padding_id(json.find<int64_t>("pad_token_id")),
      heads(head_counts(json, width, defaults)),
      rope(rope_settings(json, rotary_size(json, heads.size, defaults.rotary_share), traits.max_positions)) {
  require_value(json, "is_causal", true);
  traits.max_positions = reachable_positions(json, traits.max_positions);
  if (padding_id && *padding_id < 0) *padding_id += traits.vocabulary;
}

Decoder::Decoder(const DecoderConfig& config, bool lm_head_has_bias)
    : Model(config.traits),
      embed_tokens_{.table = &declare_embedding(layers(), config), .padding_id = config.padding_id},
      lm_head_has_bias_(lm_head_has_bias) {
  layers().unneeded = {"rotary_emb.inv_freq", "lm_head.", "score."};
}

const LmHead& Decoder::declare_lm_head() {
  Weight* bias = lm_head_has_bias_
                     ? &layers().weight({"lm_head.bias", {traits().vocabulary}, Weight::Start::kZero})
                     : nullptr;
  return layers().lm_head("lm_head", *embed_tokens_.table, bias);
}

SequenceHead Decoder::declare_sequence_head(int64_t outputs) {
  const Linear& score =
      layers().head_linear("score", outputs, embed_tokens_.table->shape[1], /*has_bias=*/false);
  return [&score](const Pass& pass, const Tensor& states) { return score(pass, states); };
}

}  // namespace ringtune
