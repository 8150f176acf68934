// BERT, and its relatives RoBERTa, XLM-R and DistilBERT: encoders with learned positions, and a LayerNorm
// after each residual sum.
#include "models/config_fields.h"
#include "models/families.h"
#include "models/transformer_block.h"

namespace ringtune {
namespace {

struct BertConfig {
  Model::Traits traits;
  std::string prefix;
  std::string blocks_prefix;
  int64_t blocks;
  TransformerConfig block;
  int64_t token_types;
  int64_t padding_id;
  TwoLayerHead head;
  int64_t position_rows = traits.max_positions;
  bool positions_follow_padding = false;
};

Model::Traits bert_traits(const JsonFields& json, std::string family) {
  for (const char* key : {"is_decoder", "add_cross_attention"}) require_value(json, key, false);
  require_value<std::string>(json, "position_embedding_type", "absolute");
  return {.family = std::move(family),
          .kind = ModelKind::kEncoder,
          .vocabulary = size_field(json, "vocab_size", 30'522),
          .max_positions = size_field(json, "max_position_embeddings", 512),
          .weight_deviation = json.get("initializer_range", 0.02),
          .head_matrix = "classifier.weight"};
}

HeadCounts heads_of(const JsonFields& json, const std::string& key, int64_t width) {
  const int64_t heads = size_field(json, key, 12, 4096);
  if (width % heads != 0) json.reject_value(key, "a divisor of the model's width");
  return {heads, heads, width / heads};
}

BertConfig bert_config(const JsonFields& json, std::string family, std::string prefix) {
  const int64_t width = size_field(json, "hidden_size", 768);
  const double dropout = probability_field(json, "hidden_dropout_prob", 0.1);
  return {
      .traits = bert_traits(json, std::move(family)),
      .prefix = std::move(prefix),
      .blocks_prefix = "encoder.layer.",
      .blocks = size_field(json, "num_hidden_layers", 12, 4096),
      .block = {.width = width,
                .heads = heads_of(json, "num_attention_heads", width),
                .mlp_width = size_field(json, "intermediate_size", 3072),
                .norm = TransformerConfig::Norm::kLayerNormAfter,
                .norm_epsilon = positive_field(json, "layer_norm_eps", 1e-12),
                .activation = gelu_field(json, "hidden_act", "gelu"),
                .attention_dropout = probability_field(json, "attention_probs_dropout_prob", 0.1),
                .self_attention = {"attention",
                                   {"attention.self.query", "attention.self.key", "attention.self.value"},
                                   "attention.output.dense",
                                   "attention.output.LayerNorm",
                                   dropout},
                .mlp = {"", {"intermediate.dense"}, "output.dense", "output.LayerNorm", dropout}},
      .token_types = size_field(json, "type_vocab_size", 2),
      .padding_id = json.get<int64_t>("pad_token_id", 0),
      .head = {"bert.pooler.dense", "classifier", 0, probability_field(json, "classifier_dropout", dropout)}};
}

class Bert final : public Model {
 public:
  explicit Bert(const BertConfig& config)
      : Model(config.traits),
        config_(config),
        words_{table("word_embeddings", config.traits.vocabulary), 1, config.padding_id},
        positions_{table("position_embeddings", config.position_rows)},
        norm_(layers().layer_norm(config.prefix + "embeddings.LayerNorm", config.block.width,
                                  config.block.norm_epsilon)),
        dropout_("embedded", config.block.mlp.dropout) {
    if (config.positions_follow_padding) positions_.padding_id = config.padding_id;
    if (config.token_types > 0) types_.table = table("token_type_embeddings", config.token_types);
    for (int64_t index = 0; index < config.blocks; ++index)
      blocks_.emplace_back(layers(), config.block,
                           fmt::format("{}{}{}.", config.prefix, config.blocks_prefix, index));
    layers().unneeded = {"cls.", "lm_head.", "vocab_", "pooler.", "position_ids", "classifier."};
  }

  std::vector<BlockCost> block_costs() const override { return costs_of(blocks_); }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Pass pass{compute, streams.front(), checkpointing.mlp_tile_tokens};
    BlockRunner run(checkpointing);
    Tensor x = dropout_(pass, embed(pass));
    for (const TransformerBlock& block : blocks_) x = block(run, x, {pass});
    return x;
  }

 protected:
  SequenceHead declare_sequence_head(int64_t outputs) override {
    return config_.head.declare(layers(), config_.block.width, outputs);
  }

 private:
  const Weight* table(const std::string& name, int64_t rows) {
    return &layers().table(config_.prefix + "embeddings." + name, rows, config_.block.width);
  }

  Tensor embed(const Pass& pass) const {
    const PackedSequences& tokens = pass.tokens;
    Tensor added = positions_(pass.compute, config_.positions_follow_padding
                                                ? positions_after_padding(pass, config_.padding_id)
                                                : tokens.positions);
    if (types_.table != nullptr) {
      added = added.add(types_(pass.compute, tokens.token_types.defined()
                                                 ? tokens.token_types
                                                 : tokens.ids.new_zeros(tokens.ids.sizes())));
    }
    return norm_.of_sum(pass, added, words_(pass.compute, tokens.ids));
  }

  BertConfig config_;
  Embedding words_;
  Embedding positions_;
  Embedding types_{};
  LayerNorm norm_;
  DropoutSite dropout_;
  std::vector<TransformerBlock> blocks_;
};

std::unique_ptr<Model> roberta(const JsonFields& json, std::string family) {
  BertConfig config = bert_config(json, std::move(family), "roberta.");
  config.padding_id = json.get<int64_t>("pad_token_id", 1);
  if (config.padding_id < 0 || config.padding_id + 1 >= config.position_rows)
    json.reject_value("pad_token_id", "below max_position_embeddings, since positions are counted from it");
  config.positions_follow_padding = true;
  config.traits.max_positions -= config.padding_id + 1;
  config.traits.head_matrix = "classifier.out_proj.weight";
  config.head = {"classifier.dense", "classifier.out_proj", config.head.hidden_dropout,
                 config.head.hidden_dropout};
  return std::make_unique<Bert>(config);
}

}  // namespace

std::unique_ptr<Model> declare_bert(const JsonFields& json) {
  BertConfig config = bert_config(json, "Bert", "bert.");
  config.traits.pooler = "bert.pooler";
  config.traits.takes_token_types = config.token_types > 1;
  return std::make_unique<Bert>(config);
}

std::unique_ptr<Model> declare_roberta(const JsonFields& json) {
  return roberta(with_defaults(json, R"({"vocab_size": 50265})"), "Roberta");
}

std::unique_ptr<Model> declare_xlm_roberta(const JsonFields& json) { return roberta(json, "XLMRoberta"); }

std::unique_ptr<Model> declare_distilbert(const JsonFields& json) {
  require_value(json, "sinusoidal_pos_embds", false);
  const int64_t width = size_field(json, "dim", 768);
  BertConfig config{.traits = bert_traits(json, "DistilBert"),
                    .prefix = "distilbert.",
                    .blocks_prefix = "transformer.layer.",
                    .blocks = size_field(json, "n_layers", 6, 4096),
                    .block = {.width = width,
                              .heads = heads_of(json, "n_heads", width),
                              .mlp_width = size_field(json, "hidden_dim", 3072),
                              .norm = TransformerConfig::Norm::kLayerNormAfter,
                              .norm_epsilon = 1e-12,
                              .activation = gelu_field(json, "activation", "gelu"),
                              .attention_dropout = probability_field(json, "attention_dropout", 0.1),
                              .self_attention = {"attention",
                                                 {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
                                                 "attention.out_lin",
                                                 "sa_layer_norm"},
                              .mlp = {"",
                                      {"ffn.lin1"},
                                      "ffn.lin2",
                                      "output_layer_norm",
                                      probability_field(json, "dropout", 0.1)}},
                    .token_types = 0,
                    .padding_id = json.get<int64_t>("pad_token_id", 0),
                    .head = {"pre_classifier", "classifier", 0,
                             probability_field(json, "seq_classif_dropout", 0.2), &Tensor::relu}};
  config.traits.more_head_modules = {"pre_classifier"};
  return std::make_unique<Bert>(config);
}

}  // namespace ringtune
