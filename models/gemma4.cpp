// Gemma 4. Its last blocks may share earlier ones' keys and values, each block may get an input of its own
// from the token, and experts may run beside the MLP.
#include <ATen/ops/cat.h>

#include <array>
#include <charconv>
#include <numbers>

#include "models/families.h"
#include "models/gemma.h"
#include "models/sparse_mlp.h"

namespace ringtune {
namespace {

constexpr std::string_view kGemma4 = R"({
  "vocab_size": 262144, "num_hidden_layers": 30, "max_position_embeddings": 131072, "sliding_window": 512,
  "hidden_size_per_layer_input": 256, "rope_parameters": {
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})";

struct Gemma4Config : GemmaConfig {
  Gemma4Config(const JsonFields& fields, std::string family)
      : GemmaConfig(with_defaults(fields, kGemma4), std::move(family), /*gain_offset=*/0),
        first_sharing(blocks - json.get<int64_t>("num_kv_shared_layers", 0)),
        input_width(json.get<int64_t>("hidden_size_per_layer_input", 0) == 0
                        ? 0
                        : size_field(json, "hidden_size_per_layer_input", {}, 4096)),
        values_are_keys(json.get("attention_k_eq_v", false)) {
    if (json.has("use_bidirectional_attention"))
      require_value<std::string>(json, "use_bidirectional_attention", "vision");
    if (first_sharing < 1 || first_sharing > blocks)
      json.reject_value("num_kv_shared_layers", "at least 0, and below num_hidden_layers");
    if (input_width > 0 && traits.vocabulary > size_field(json, "vocab_size_per_layer_input", 262'144))
      json.reject_value(
          "vocab_size",
          "at most vocab_size_per_layer_input. In place of new tokens, name unused ones such as <unused0>");
    traits.has_sequence_class = false;
    windows = read_windows([](int64_t block) { return (block + 1) % 6 != 0; });
    windows.back() = 0;
    read_full_heads();
    add_rope(with_rope_of("full_attention"), full_heads.size, /*default_share=*/1);
    add_rope(with_rope_of("sliding_attention"), heads.size);
  }

  // Newer configs list the wide heads layer by layer.
  void read_full_heads() {
    if (!json.has("per_layer_config")) {
      full_heads.size = size_field(json, "global_head_dim", 512, kLargestHead);
      if (values_are_keys)
        full_heads.key_value = size_field(json, "num_global_key_value_heads", heads.key_value);
      full_heads = head_counts({Json::object(), json.place() + ", for full_attention"}, full_heads);
      return;
    }
    const JsonFields listed = json.child("per_layer_config");
    std::vector<Json> by_block(blocks, Json::object());
    for (const auto& [key, fields] : listed.json().items()) {
      int64_t block = -1;
      std::from_chars(key.data(), key.data() + key.size(), block);
      if (block >= 0 && block < blocks) by_block[block] = listed.child(key).json();
    }
    const JsonFields last(by_block.back(), listed.place());
    const size_t known = last.json().count("head_dim") + last.json().count("num_key_value_heads");
    for (int64_t block = 0; block < blocks; ++block) {
      if (by_block[block] != (windows[block] > 0 ? Json::object() : last.json()) ||
          known < last.json().size())
        json.reject_value("per_layer_config",
                          "one head_dim and num_key_value_heads for all layers with full_attention");
    }
    full_heads = head_counts(last, heads);
  }

  // The block whose keys and values this one attends to.
  int64_t source_of(int64_t block) const {
    if (block < first_sharing) return block;
    for (int64_t source = first_sharing - 1; source >= 0; --source) {
      if (windows[source] == windows[block]) return source;
    }
    json.reject_value("num_kv_shared_layers", "so few that each type of layer has one that does not share");
  }

  bool is_shared(int64_t block) const {
    for (int64_t later = first_sharing; later < blocks; ++later) {
      if (source_of(later) == block) return true;
    }
    return false;
  }

  int64_t first_sharing;
  int64_t input_width;   // of each block's own input; 0 for none
  bool values_are_keys;  // before their norms, in the blocks without a window
  HeadCounts full_heads = heads;
};

// Keys and values are found apart from the rest, since other blocks may need them.
class SharingAttention {
 public:
  SharingAttention(Layers& layers, const Gemma4Config& config, int64_t block, const std::string& module)
      : rope_(config.windows[block] > 0 ? 1 : 0),
        heads_(rope_ == 0 ? config.full_heads : config.heads),
        attention_(module, {.kind = AttentionSpec::Kind::kCausal,
                            .heads = heads_,
                            .dropout = config.attention_dropout,
                            .window = config.windows[block],
                            .scale = 1,
                            .keys_of = block < config.first_sharing
                                           ? ""
                                           : block_prefix(config.source_of(block)) + "self_attn"}),
        q_proj_(joining_lora(
            layers.linear(module, {{".q_proj", heads_.query_width()}}, config.width, has_bias(config)))),
        q_norm_(config.declare_norm(layers, module + ".q_norm", heads_.size)),
        v_norm_(config.norm),
        o_proj_(layers.linear(module, {{".o_proj", config.width}}, heads_.query_width(), has_bias(config))) {
    if (block >= config.first_sharing) {
      for (const char* start : {"k_", "v_"})
        layers.unneeded.push_back(fmt::format(".layers.{}.self_attn.{}", block, start));
      return;
    }
    std::vector<Projection> projections{{".k_proj", heads_.key_width()}, {".v_proj", heads_.key_width()}};
    if (config.values_are_keys && rope_ == 0) projections.pop_back();
    kv_proj_ = &layers.linear(module, projections, config.width, has_bias(config));
    k_norm_ = config.declare_norm(layers, module + ".k_norm", heads_.size);
  }

  Heads keys_and_values(const Pass& pass, const Rotations& rotations, const Tensor& x) const {
    Tensor fused = (*kv_proj_)(pass, x);
    if (kv_proj_->projections.size() == 1) fused = at::cat({fused, fused}, 1);
    const Heads own = split_and_rotate(pass, fused, {0, heads_.key_value, heads_.size}, rotations[rope_],
                                       HeadNorms{k_norm_, k_norm_});
    const Tensor values = own.value.clone(at::MemoryFormat::Contiguous).flatten(0, 1);
    return {.key = own.key, .value = v_norm_(pass, values).view_as(own.value)};
  }

  Tensor operator()(const Pass& pass, const Rotations& rotations, const Tensor& x, Heads heads) const {
    heads.query = split_and_rotate(pass, q_proj_(pass, x), {heads_.query, 0, heads_.size}, rotations[rope_],
                                   HeadNorms{q_norm_, q_norm_})
                      .query;
    return o_proj_(pass, attention_(pass, heads, pass.tokens));
  }

  size_t rope() const { return rope_; }
  int64_t input_room() const { return q_proj_.input_room(); }
  Cost cost_of_keys() const {
    return kv_proj_ == nullptr ? Cost{}
                               : Cost{.kept = 5 * heads_.key_width() + 4 * heads_.key_value} +
                                     kv_proj_->cost(/*shares_input=*/true);
  }
  BlockCost cost() const {
    const Cost own{.kept = 3 * heads_.query_width() + 2 * heads_.query, .working = heads_.query_width()};
    return {.width = q_proj_.inputs,
            .attention = own + q_proj_.cost() + cost_of_keys() + o_proj_.cost(/*shares_input=*/true),
            .cached = kv_proj_ != nullptr ? 2 * heads_.key_width() : 0,
            .shape = attention_.shape()};
  }

 private:
  static bool has_bias(const Gemma4Config& config) { return config.json.get("attention_bias", false); }

  size_t rope_;
  HeadCounts heads_;
  Attention attention_;
  const Linear& q_proj_;
  const Linear* kv_proj_ = nullptr;
  RmsNorm q_norm_;
  RmsNorm k_norm_{};
  RmsNorm v_norm_;
  const Linear& o_proj_;
};

class ExpertsBesideMlp {
 public:
  ExpertsBesideMlp(Layers& layers, const Gemma4Config& config, const std::string& prefix,
                   const ExpertsConfig& sizes)
      : router_norm_{&layers.weight({prefix + "router.scale", {config.width}, Weight::Start::kOne}),
                     config.norm.epsilon},
        router_(layers.head_linear(prefix + "router.proj", sizes.count, config.width, false)),
        per_expert_scale_(
            layers.weight({prefix + "router.per_expert_scale", {sizes.count}, Weight::Start::kOne})),
        after_mlp_(config.declare_norm(layers, prefix + "post_feedforward_layernorm_1", config.width)),
        around_experts_(layers, config, prefix + "pre_feedforward_layernorm_2",
                        prefix + "post_feedforward_layernorm_2"),
        experts_{layers.expert_matrices(prefix + "experts.gate_up_proj", sizes.count, 2 * sizes.inner_width,
                                        config.width),
                 layers.expert_matrices(prefix + "experts.down_proj", sizes.count, config.width,
                                        sizes.inner_width),
                 kGeGlu, sizes.per_token} {}

  // The sum of the MLP's result and the experts', each normalised.
  Tensor operator()(const Pass& pass, const Tensor& h, const Tensor& of_mlp) const {
    const Tensor logits = router_(pass, router_norm_(pass, h)).div(std::sqrt(router_.inputs));
    ExpertChoice choice = choose_experts(pass, logits, experts_.per_token, /*renormalises=*/true);
    choice.weights =
        choice.weights.mul(per_expert_scale_.tracked().expand_as(logits).gather(1, choice.experts));
    return around_experts_.after(pass, experts_(pass, around_experts_.before(pass, h), choice),
                                 after_mlp_(pass, of_mlp));
  }

  Cost cost() const {
    return around_experts_.cost() + router_.cost() + routing_cost(router_.outputs()) + experts_.cost();
  }

 private:
  RmsNorm router_norm_;
  const Linear& router_;
  const Weight& per_expert_scale_;
  RmsNorm after_mlp_;
  SandwichNorms around_experts_;
  Experts experts_;
};

// h + norm(projection(gelu(gate(h)) * the block's own input))
struct OwnInput {
  const Linear& gate;
  const Linear& projection;
  RmsNorm norm;

  Tensor operator()(const Pass& pass, const Tensor& h, const Tensor& input) const {
    return norm(pass, projection(pass, glu(pass, at::cat({gate(pass, h), input}, 1), kGeGlu, /*room=*/0)), h);
  }
  Cost cost() const {
    return Cost{.kept = 2 * projection.inputs + gate.inputs} + gate.cost() + projection.cost();
  }
};

class Gemma4Block {
 public:
  Gemma4Block(Layers& layers, const Gemma4Config& config, int64_t index, const std::string& prefix)
      : is_shared_(config.is_shared(index)),
        takes_keys_(is_shared_ || index >= config.first_sharing),
        around_attention_(layers, config, prefix + "input_layernorm", prefix + "post_attention_layernorm"),
        self_attn_(layers, config, index, prefix + "self_attn"),
        around_mlp_(layers, config, prefix + "pre_feedforward_layernorm",
                    prefix + "post_feedforward_layernorm"),
        mlp_(layers, prefix + "mlp", mlp_of(config, index)),
        layer_scalar_(layers.weight({.name = prefix + "layer_scalar",
                                     .shape = {1},
                                     .start = Weight::Start::kOne,
                                     .is_buffer = true})) {
    if (config.json.get("enable_moe_block", false))
      experts_.emplace(layers, config, prefix,
                       experts_config(config, "moe_intermediate_size", "num_experts", "top_k_experts"));
    if (config.input_width == 0) return;
    own_input_.emplace(
        OwnInput{layers.linear(prefix, {{"per_layer_input_gate", config.input_width}}, config.width, false),
                 layers.linear(prefix, {{"per_layer_projection", config.width}}, config.input_width, false),
                 config.declare_norm(layers, prefix + "post_per_layer_input_norm", config.width)});
  }

  // Keys that several blocks use are found outside all of them, so that recomputing one needs no other.
  // Returns what this block takes from `shared`, which has the latest of each type.
  Heads share_keys(const Pass& pass, const Rotations& rotations, const Tensor& x,
                   std::array<Heads, 2>& shared) const {
    Heads& of_its_type = shared.at(self_attn_.rope());
    if (is_shared_)
      of_its_type = self_attn_.keys_and_values(pass, rotations, around_attention_.before(pass, x));
    return takes_keys_ ? of_its_type : Heads{};
  }

  Tensor operator()(const Pass& pass, const Rotations& rotations, const Tensor& x, const Tensor& own_input,
                    const Heads& keys) const {
    const Tensor attended = around_attention_(pass, x, self_attn_.input_room(), [&](const Tensor& normed) {
      return self_attn_(pass, rotations, normed,
                        takes_keys_ ? keys : self_attn_.keys_and_values(pass, rotations, normed));
    });
    return in_tiles(pass, {attended, own_input}, [this](const Pass& tile, const Tensors& inputs) {
      return feed_forward(tile, inputs[0], inputs[1]);
    });
  }

  BlockCost cost() const {
    BlockCost cost = self_attn_.cost();
    const int64_t own_input = own_input_ ? own_input_->projection.inputs : 0;
    cost.attention = around_attention_.cost() + cost.attention;
    cost.mlp = around_mlp_.cost() + mlp_.cost() + (experts_ ? experts_->cost() : Cost{}) +
               (own_input_ ? own_input_->cost() : Cost{});
    cost.mlp_inputs = cost.width;
    cost.shared = 3 * own_input + (is_shared_ ? 2 * cost.width + self_attn_.cost_of_keys().kept : 0);
    return cost;
  }

 private:
  static GatedMlp::Config mlp_of(const Gemma4Config& config, int64_t index) {
    GatedMlp::Config mlp = config.mlp;
    if (index >= config.first_sharing && config.json.get("use_double_wide_mlp", false)) mlp.inner_width *= 2;
    return mlp;
  }

  Tensor feed_forward(const Pass& pass, const Tensor& h, const Tensor& own_input) const {
    const Tensor sum = around_mlp_(pass, h, mlp_.input_room(), [&](const Tensor& normed) {
      const Tensor dense = mlp_(pass, normed, {});
      return experts_ ? (*experts_)(pass, h, dense) : dense;
    });
    return (own_input_ ? (*own_input_)(pass, sum, own_input) : sum).mul(layer_scalar_.value);
  }

  bool is_shared_;
  bool takes_keys_;
  SandwichNorms around_attention_;
  SharingAttention self_attn_;
  SandwichNorms around_mlp_;
  GatedMlp mlp_;
  const Weight& layer_scalar_;
  std::optional<ExpertsBesideMlp> experts_;
  std::optional<OwnInput> own_input_;
};

// Each block's own input: a row of a table, plus a projection of the token's embedding.
class PerLayerInputs {
 public:
  PerLayerInputs(Layers& layers, const Gemma4Config& config)
      : table_{&declare_table(layers, config), std::sqrt(config.input_width), config.padding_id,
               /*rounds_scale=*/true},
        projection_(layers.linear("model.",
                                  {{"per_layer_model_projection", config.blocks * config.input_width}},
                                  config.width, false)),
        norm_(config.declare_norm(layers, "model.per_layer_projection_norm", config.input_width)) {}

  Tensors operator()(const Pass& pass, const Tensor& embedded) const {
    const int64_t width = norm_.gain->elements();
    const Tensor projected = projection_(pass, embedded).div(std::sqrt(projection_.inputs)).view({-1, width});
    const Tensor sum = norm_(pass, projected, table_(pass).view({-1, width})).div(std::numbers::sqrt2);
    return sum.view({embedded.size(0), -1, width}).unbind(1);
  }

 private:
  static const Weight& declare_table(Layers& layers, const Gemma4Config& config) {
    Weight& table = layers.table("model.embed_tokens_per_layer",
                                 size_field(config.json, "vocab_size_per_layer_input", 262'144),
                                 config.blocks * config.input_width);
    table.is_only_looked_up = true;
    return table;
  }

  Embedding table_;
  const Linear& projection_;
  RmsNorm norm_;
};

class Gemma4 final : public Decoder {
 public:
  explicit Gemma4(const Gemma4Config& config)
      : Decoder(config), norm_(config.declare_norm(layers(), "model.norm", config.width)) {
    if (config.input_width > 0) per_layer_inputs_.emplace(layers(), config);
    for (int64_t index = 0; index < config.blocks; ++index)
      blocks_.emplace_back(layers(), config, index, block_prefix(index));
  }

  std::vector<BlockCost> block_costs() const override { return costs_of(blocks_); }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& checkpointing) const override {
    const Pass pass{compute, streams.front(), checkpointing.mlp_tile_tokens};
    const Rotations angles = rotations(pass);
    Tensor x = embed_tokens(pass);
    const Tensors own_inputs = per_layer_inputs_ ? (*per_layer_inputs_)(pass, x) : Tensors(blocks_.size());
    std::array<Heads, 2> shared;
    BlockRunner run(checkpointing);
    for (size_t index = 0; const Gemma4Block& block : blocks_) {
      const Heads keys = block.share_keys(pass, angles, x, shared);
      x = run({x, own_inputs[index++], keys.key, keys.value}, [pass, angles, &block](const Tensors& inputs) {
        return block(pass, angles, inputs[0], inputs[1], {.key = inputs[2], .value = inputs[3]});
      });
    }
    return norm_(pass, x);
  }

 private:
  std::optional<PerLayerInputs> per_layer_inputs_;
  std::vector<Gemma4Block> blocks_;
  RmsNorm norm_;
};

}  // namespace

std::unique_ptr<Model> declare_gemma4(const JsonFields& json) {
  return std::make_unique<Gemma4>(Gemma4Config(json, "Gemma4"));
}

std::unique_ptr<Model> declare_gemma4_unified(const JsonFields& json) {
  constexpr std::string_view kDefaults =
      R"({"max_position_embeddings": 262144, "sliding_window": 1024, "hidden_size_per_layer_input": 0})";
  return std::make_unique<Gemma4>(Gemma4Config(with_defaults(json, kDefaults), "Gemma4Unified"));
}

}  // namespace ringtune
