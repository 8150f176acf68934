#include "models/decoder.h"

#include "models/rope_settings.h"

namespace ringtune {
namespace {

const Weight& declare_embedding(Layers& layers, const DecoderConfig& config) {
  Weight& table = layers.table("model.embed_tokens", config.traits.vocabulary, config.width);
  if (config.tied) table.tied_names = {table.name, "lm_head.weight"};
  table.is_only_looked_up = !config.tied;
  table.has_token_rows = true;
  return table;
}

}  // namespace

HeadCounts head_counts(const JsonFields& json, HeadCounts heads) {
  heads.key_value = size_field(json, "num_key_value_heads", heads.key_value);
  heads.size = size_field(json, "head_dim", heads.size, kLargestHead);
  if (heads.query % heads.key_value != 0)
    json.reject_value("num_key_value_heads", "a divisor of num_attention_heads");
  if (heads.size % 2 != 0) json.reject_value("head_dim", "even, since RoPE rotates pairs");
  return heads;
}

DecoderConfig::DecoderConfig(JsonFields fields, std::string family)
    : json(std::move(fields)),
      traits{.family = std::move(family),
             .vocabulary = size_field(json, "vocab_size"),
             .max_positions = size_field(json, "max_position_embeddings", 2048),
             .weight_deviation = json.get("initializer_range", 0.02),
             .head_matrix = "score.weight"},
      width(size_field(json, "hidden_size")),
      blocks(size_field(json, "num_hidden_layers", {}, 4096)),
      tied(json.get("tie_word_embeddings", false)),
      attention_dropout(probability_field(json, "attention_dropout")),
      padding_id(json.find<int64_t>("pad_token_id")),
      heads{.query = size_field(json, "num_attention_heads", {}, 4096)},
      windows(blocks),
      rotates(blocks, true) {
  heads = head_counts(json, {heads.query, heads.query, width / heads.query});
  require_value(json, "is_causal", true);
  if (padding_id && *padding_id < 0) *padding_id += traits.vocabulary;
}

void DecoderConfig::add_rope(const JsonFields& fields, int64_t head_size,
                             std::optional<double> default_share) {
  const RopeSettings& rope =
      ropes.emplace_back(rope_settings(fields, head_size, traits.max_positions, default_share));
  rope_sources.push_back(fields);
  traits.max_positions = reachable_positions(fields, traits.max_positions);
  if (!rope.long_inverse_frequencies.empty()) traits.short_positions = rope.original_positions;
}

std::vector<bool> DecoderConfig::blocks_of_type(const std::string& type,
                                                const std::function<bool(int64_t)>& by_default) const {
  const std::vector<std::string> types = json.names("layer_types");
  if (json.has("layer_types") && std::ssize(types) != blocks)
    json.reject_value("layer_types", "a list with an entry for each layer");
  std::vector<bool> are_so(blocks);
  for (int64_t index = 0; index < blocks; ++index) {
    are_so[index] = types.empty() ? by_default(index) : types[index] == type;
    if (!are_so[index] && !types.empty() && types[index] != "full_attention")
      json.reject_value("layer_types", fmt::format("full_attention or {} for each layer", type));
  }
  return are_so;
}

std::vector<int64_t> DecoderConfig::read_windows(
    const std::function<bool(int64_t)>& slides_by_default) const {
  std::vector<int64_t> sizes(blocks);
  if (!json.has("sliding_window")) return sizes;
  const int64_t window = size_field(json, "sliding_window");
  std::ranges::transform(blocks_of_type("sliding_attention", slides_by_default), sizes.begin(),
                         [&](bool slides) { return slides ? window : 0; });
  return sizes;
}

Decoder::Decoder(const DecoderConfig& config, bool lm_head_has_bias)
    : Model(config.traits),
      config_(config),
      embed_tokens_{&declare_embedding(layers(), config), config.embedding_scale, config.padding_id,
                    /*rounds_scale=*/true},
      lm_head_has_bias_(lm_head_has_bias) {
  layers().unneeded = {"rotary_emb.inv_freq", "lm_head.", "score."};
}

// A row's noise depends on its own length, and not on what it is batched with.
Tensor Decoder::embed_tokens(const Pass& pass) const {
  Tensor embedded = embed_tokens_(pass);
  const PackedSequences& tokens = pass.tokens;
  if (tokens.neftune_alpha == 0) return embedded;
  const Tensor noise = pass.compute.empty(embedded.sizes());
  for (size_t row = 0; row < tokens.noise_keys.size(); ++row) {
    const Tensor own = noise.slice(0, tokens.offsets.host[row], tokens.offsets.host[row + 1]);
    pass.compute.device.run(
        FillUniform{.dtype = pass.compute.dtype,
                    .output = own.data_ptr(),
                    .rows = own.size(0),
                    .width = own.size(1),
                    .key = tokens.noise_keys[row],
                    .bound = static_cast<float>(tokens.neftune_alpha / std::sqrt(own.numel()))});
  }
  detached(embedded).add_(noise);
  return embedded;
}

Rotations Decoder::rotations(const Pass& pass) const {
  Rotations all;
  for (const RopeSettings& rope : config_.ropes) all.emplace_back(pass, rope);
  return all;
}

const LmHead& Decoder::declare_lm_head() {
  Weight* bias = lm_head_has_bias_
                     ? &layers().weight({"lm_head.bias", {traits().vocabulary}, Weight::Start::kZero})
                     : nullptr;
  if (bias != nullptr) bias->has_token_rows = true;
  LmHead& head = layers().lm_head("lm_head", *embed_tokens_.table, bias);
  head.soft_cap = traits().logit_cap;
  return head;
}

SequenceHead Decoder::declare_sequence_head(int64_t outputs) {
  const Linear& score =
      layers().head_linear("score", outputs, embed_tokens_.table->shape[1], /*has_bias=*/false);
  return [&score](const Pass& pass, const Tensor& states) { return score(pass, states); };
}

}  // namespace ringtune
