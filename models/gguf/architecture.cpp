#include "models/gguf/architecture.h"

#include <algorithm>
#include <cmath>

#include "core/support/words.h"
#include "models/rope_settings.h"

namespace ringtune {
namespace {

constexpr std::string_view kExpertsDown = "mlp.experts.down_proj experts.down_proj";

const DecoderConfig& config_of(const Model& model) {
  const auto* decoder = dynamic_cast<const Decoder*>(&model);
  if (decoder == nullptr)
    reject("format: only decoders are written as GGUF, and {} is none. Leave the option out.",
           model.traits().family);
  return decoder->config();
}

std::string name_for(const std::string& family) {
  static const std::map<std::string, std::string> names{
      {"Gemma2", "gemma2"},       {"Gemma3", "gemma3"},
      {"Gemma4", "gemma4"},       {"Gemma4Unified", "gemma4"},
      {"Llama", "llama"},         {"Ministral", "llama"},
      {"Ministral3", "mistral3"}, {"Mistral", "llama"},
      {"Mixtral", "llama"},       {"Phi", "phi2"},
      {"Phi3", "phi3"},           {"Qwen2", "qwen2"},
      {"Qwen3", "qwen3"},         {"Qwen3Moe", "qwen3moe"},
      {"Qwen3_5", "qwen35"},      {"Qwen3_5Moe", "qwen35moe"},
      {"SmolLM3", "smollm3"}};
  if (!names.contains(family)) reject("format: llama.cpp does not know {}. Leave the option out.", family);
  return names.at(family);
}

class Describer {
 public:
  explicit Describer(GgufArchitecture& result)
      : result_(result), config_(result.config), json_(config_.json) {
    for (const Weight& weight : result.layers.weights) {
      const PlaceInModel place(weight.name);
      shapes_[{place.block.value_or(-1), place.name}] = weight.shape;
    }
  }

  void describe() {
    sizes();
    rope();
    windows();
    experts();
    if (is("gemma2 gemma3 gemma4")) gemma();
    if (is("gemma4")) gemma4();
    if (is("qwen35 qwen35moe")) recurrence();
    for (int64_t block = 0; is("smollm3") && block < config_.blocks; ++block)
      require(config_.rotates[block] == ((block + 1) % 4 != 0),
              "no RoPE in each fourth layer, and only there");
  }

 private:
  bool is(std::string_view names) const { return result_.is(names); }
  void set(const std::string& key, GgufValue value) {
    result_.keys[result_.name + "." + key] = std::move(value);
  }

  void require(bool holds, std::string_view need) const {
    if (holds) return;
    reject(
        "format: llama.cpp would compute this model differently, since its {} has {}. Leave the option out.",
        result_.name, need);
  }

  // One dimension of the first of these weights that the block has; 0 if it has none.
  int64_t size_in(int64_t block, std::string_view names, size_t dimension) const {
    for (const std::string& name : split_words(names)) {
      if (const auto found = shapes_.find({block, name}); found != shapes_.end())
        return found->second.at(dimension);
    }
    return 0;
  }

  int64_t expert_width(int64_t block) const { return size_in(block, kExpertsDown, 2); }

  void sizes() {
    std::vector<int32_t> widths;
    for (int64_t block = 0; block < config_.blocks; ++block) {
      const int64_t dense = size_in(block, "mlp.down_proj.weight mlp.fc2.weight", 1);
      widths.push_back(static_cast<int32_t>(dense > 0 ? dense : expert_width(block)));
    }
    set("feed_forward_length", is("gemma4") ? GgufValue(widths) : int64_t{widths.front()});
    set("vocab_size", config_.traits.vocabulary);
    set("embedding_length", config_.width);
    set("block_count", config_.blocks);
    set("attention.head_count", config_.heads.query);
    set("attention.head_count_kv", config_.heads.key_value);
    set("attention.key_length", config_.heads.size);
    set("attention.value_length", config_.heads.size);
    set(is("phi2") ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
        config_.norm.epsilon);
    require(!is("phi2 phi3 qwen2") || config_.heads.query_width() == config_.width,
            "heads that add up to its width");
    require(!is("phi2") || json_.get<std::string>("hidden_act", "gelu_new") != "gelu",
            "the approximate GELU");
  }

  double theta(size_t rope) const {
    const JsonFields& source = config_.rope_sources.at(rope);
    return rope_fields(source).get("rope_theta", source.get("rope_theta", 1e4));
  }

  // What each plain frequency is divided by to give these.
  std::vector<float> factors_for(const std::vector<float>& frequencies, size_t rope = 0) const {
    constexpr double kLargestFactor = 1e30;  // stands in for a frequency of 0
    std::vector<float> factors;
    for (const float frequency : frequencies) {
      const double plain = std::pow(
          theta(rope), -static_cast<double>(factors.size()) / static_cast<double>(frequencies.size()));
      factors.push_back(static_cast<float>(std::min(plain / frequency, kLargestFactor)));
    }
    return factors;
  }

  static bool are_all(const std::vector<float>& factors, float value) {
    return std::ranges::all_of(factors, [&](float factor) { return std::abs(factor / value - 1) < 1e-4; });
  }

  void rope() {
    const RopeSettings& rope = config_.ropes.front();
    const std::vector<float> factors = factors_for(rope.inverse_frequencies);
    set("rope.freq_base", theta(0));
    set("rope.dimension_count", 2 * std::ssize(factors));
    if (config_.ropes.size() > 1) {
      set("rope.freq_base_swa", theta(1));
      require(are_all(factors_for(config_.ropes[1].inverse_frequencies, 1), 1),
              "plain RoPE within its windows");
    }
    if (rope.query_growth != 0) set("attention.temperature_scale", rope.query_growth);
    if (are_all(factors, 1) && rope.amplitude == 1 && rope.long_inverse_frequencies.empty() &&
        !is("gemma4 mistral3"))
      return;

    set("rope.scaling.original_context_length", rope.original_positions);
    if (!rope.long_inverse_frequencies.empty()) {
      require(is("phi3"), "no LongRoPE");
      result_.rope_factors = {{"rope_factors_short.weight", factors},
                              {"rope_factors_long.weight", factors_for(rope.long_inverse_frequencies)}};
      set("rope.scaling.attn_factor", rope.amplitude);
      result_.notes.push_back(
          fmt::format("llama.cpp chooses LongRoPE's factors by its context size, and not by the text's "
                      "length. For texts of up to "
                      "{0} tokens, run it with -c {0}.",
                      rope.original_positions));
    } else if (is("llama mistral3 gemma4")) {
      result_.rope_factors = {{"rope_freqs.weight", factors}};
      set("rope.scaling.attn_factor", rope.amplitude);
    } else if (are_all(factors, factors.front()) && rope.amplitude == 1) {
      set("rope.scaling.type", "linear");
      set("rope.scaling.factor", factors.front());
    } else {
      yarn(rope_fields(config_.rope_sources.front()));
    }
  }

  void yarn(const JsonFields& fields) {
    constexpr std::string_view kKnown =
        "type rope_type rope_theta factor original_max_position_embeddings mrope_section "
        "mrope_interleaved partial_rotary_factor";
    for (const auto& field : fields.json().items())
      require(is_among(field.key(), kKnown) || field.value().is_null(), "no RoPE setting " + field.key());
    require(fields.get("rope_type", fields.get<std::string>("type", "")) == "yarn" && fields.has("factor"),
            "no such scaling of RoPE");
    set("rope.scaling.type", "yarn");
    set("rope.scaling.factor", fields.require<double>("factor"));
  }

  void windows() {
    const std::vector<int64_t>& windows = config_.windows;
    const int64_t window = std::ranges::max(windows);
    int64_t context = config_.traits.max_positions;
    if (is("gemma2 gemma3 gemma4")) {
      set("attention.sliding_window", window > 0 ? window : context);
    } else if (window > 0 && window < context) {
      context = window;
      result_.notes.push_back(
          fmt::format("llama.cpp has no sliding window for this family, so the file's context ends with it, "
                      "at {} tokens.",
                      window));
    }
    set("context_length", context);
    if (is("gemma4"))
      set("attention.sliding_window_pattern", std::vector<bool>(windows.begin(), windows.end()));
    if (is("gemma2 gemma3"))
      set("attention.sliding_window_pattern", period_of([&](int64_t block) { return windows[block] == 0; }));
  }

  // llama.cpp is told only the distance between the layers with full attention.
  int64_t period_of(const std::function<bool(int64_t)>& is_full) const {
    int64_t period = 1;
    while (period <= config_.blocks && !is_full(period - 1)) ++period;
    for (int64_t block = 0; block < config_.blocks; ++block)
      require(is_full(block) == ((block + 1) % period == 0),
              "its layers with full attention at equal distances");
    return period;
  }

  void experts() {
    int64_t sparse = 0;
    for (int64_t block = 0; block < config_.blocks; ++block) sparse += expert_width(block) > 0 ? 1 : 0;
    if (sparse == 0 && !is("qwen3moe")) return;
    require(sparse == config_.blocks, "experts in every layer");
    require(!is("qwen3moe") || json_.get("norm_topk_prob", false), "experts' weights that add up to 1");
    set("expert_count", size_in(0, kExpertsDown, 0));
    set("expert_used_count", json_.require<int64_t>(is("gemma4") ? "top_k_experts" : "num_experts_per_tok"));
    set("expert_feed_forward_length", expert_width(0));
    if (const int64_t shared = size_in(0, "mlp.shared_expert.down_proj.weight", 1); shared > 0)
      set("expert_shared_feed_forward_length", shared);
  }

  void gemma() {
    set("final_logit_softcapping", config_.traits.logit_cap);
    if (is("gemma4")) return;
    // llama.cpp recognises the two models with another scale by their depth.
    const bool is_27b = config_.blocks == (is("gemma2") ? 46 : 62);
    const int64_t scalar = is_27b ? config_.width / config_.heads.query : config_.heads.size;
    require(json_.get("query_pre_attn_scalar", 256.0) == static_cast<double>(scalar),
            fmt::format("a query_pre_attn_scalar of {}", scalar));
    if (!is("gemma2")) return;
    require(json_.has("attn_logit_softcapping") && config_.traits.logit_cap > 0,
            "caps on its scores and its logits");
    set("attn_logit_softcapping", json_.require<double>("attn_logit_softcapping"));
  }

  void gemma4() {
    const int64_t wide = size_in(config_.blocks - 1, "self_attn.q_norm.weight", 0);
    for (const char* part : {"key", "value"}) {
      set(fmt::format("attention.{}_length", part), wide);
      set(fmt::format("attention.{}_length_swa", part), config_.heads.size);
    }
    set("rope.dimension_count_swa", config_.heads.size);
    // A block that shares its keys has none of its own to count.
    int64_t wide_heads = 0;
    for (int64_t block = 0; block < config_.blocks; ++block) {
      if (config_.windows[block] == 0)
        wide_heads = std::max(wide_heads, size_in(block, "self_attn.k_proj.weight", 0) / wide);
    }
    std::vector<int32_t> heads(config_.blocks);
    std::ranges::transform(config_.windows, heads.begin(), [&](int64_t window) {
      return static_cast<int32_t>(window > 0 ? config_.heads.key_value : wide_heads);
    });
    set("attention.head_count_kv", heads);
    const auto sharing = json_.get<int64_t>("num_kv_shared_layers", 0);
    const int64_t owners = config_.blocks - sharing;
    require(
        sharing == 0 || (owners > 1 && config_.windows[owners - 1] == 0 && config_.windows[owners - 2] > 0),
        "a windowed and then a full layer just before those that share their keys");
    set("attention.shared_kv_layers", sharing);
    set("embedding_length_per_layer_input", size_in(-1, "per_layer_projection_norm.weight", 0));
  }

  void recurrence() {
    const auto values = [&](int64_t block) { return size_in(block, "linear_attn.A_log", 0); };
    set("full_attention_interval", period_of([&](int64_t block) { return values(block) == 0; }));
    const int64_t size = size_in(0, "linear_attn.norm.weight", 0);
    require(size == json_.get<int64_t>("linear_key_head_dim", 128),
            "linear attention whose keys and values are equally wide");
    set("ssm.conv_kernel", size_in(0, "linear_attn.conv1d.weight", 2));
    set("ssm.state_size", size);
    set("ssm.inner_size", size * values(0));
    set("ssm.time_step_rank", values(0));
    set("ssm.group_count", json_.get<int64_t>("linear_num_key_heads", 16));
    // For text, all three axes have the token's position.
    const auto pairs = static_cast<int32_t>(config_.ropes.front().inverse_frequencies.size());
    set("rope.dimension_sections", std::vector<int32_t>{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  }

  GgufArchitecture& result_;
  const DecoderConfig& config_;
  const JsonFields& json_;
  std::map<std::pair<int64_t, std::string>, std::vector<int64_t>> shapes_;  // by block, or -1, and name
};

}  // namespace

PlaceInModel::PlaceInModel(std::string_view weight_name) {
  for (const std::string_view prefix : {kWrappedPrefix, kBasePrefix}) {
    if (weight_name.starts_with(prefix)) weight_name.remove_prefix(prefix.size());
  }
  name = weight_name;
  if (constexpr std::string_view kBlocks = "layers."; name.starts_with(kBlocks)) {
    block = std::stoll(name.substr(kBlocks.size()));
    name.erase(0, name.find('.', kBlocks.size()) + 1);
  }
}

GgufArchitecture::GgufArchitecture(Model& model)
    : layers(model.layers()), config(config_of(model)), name(name_for(config.traits.family)) {
  keys["general.architecture"] = name;
  Describer(*this).describe();
}

bool GgufArchitecture::is(std::string_view names) const { return is_among(name, names); }

}  // namespace ringtune
