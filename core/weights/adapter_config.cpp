#include "core/weights/adapter_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/options/peft_options.h"
#include "core/support/json.h"
#include "core/text/regex.h"
#include "core/weights/weight_names.h"

namespace ringtune {
namespace {

// peft's defaults.
constexpr int64_t kDefaultRank = 8;
constexpr double kDefaultAlpha = 8;

bool is_switched_on(const Json& value) {
  return !(value.is_null() || value == false || (value.is_structured() && value.empty()));
}

void require_adapter_folder(const Path& folder) {
  std::error_code unreadable;
  if (std::filesystem::exists(folder / kAdapterConfigFile, unreadable)) return;
  if (std::filesystem::exists(folder / "config.json", unreadable))
    reject("adapter: {} is a whole model, not an adapter. Pass it as --model_name_or_path.", folder.string());
  reject("adapter: {} has no {}. Name a folder that peft or ringtune saved.", folder.string(),
         kAdapterConfigFile);
}

void reject_unimplemented(const JsonFields& fields) {
  if (!fields.has("peft_type") && (fields.has("lora_parameters") || fields.has("fine_tune_type"))) {
    reject(
        "{} is in mlx-lm's format, and ringtune reads PEFT's. Fold the adapter into its unquantised base "
        "model with `mlx_lm.fuse`, and pass the result as --model_name_or_path.",
        fields.place());
  }
  if (fields.require<std::string>("peft_type") != "LORA") fields.reject_value("peft_type", "\"LORA\"");
  if (fields.get<std::string>("bias", "none") != "none")
    fields.reject_value("bias", "\"none\": biases are not trained");

  // Other values of init_lora_weights move part of the base weights into the adapter.
  const Json start = fields.json().value("init_lora_weights", Json(true));
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    fields.reject_value("init_lora_weights", "one that leaves the base weights as they are");
  }
  static const std::set<std::string> variants{"alora_invocation_tokens", "layer_replication", "lora_bias"};
  for (const auto& [key, value] : fields.json().items()) {
    // New variants of LoRA arrive as a `use_` switch or a `_config` object.
    const bool is_variant = variants.contains(key) || (key.starts_with("use_") && key != "use_rslora") ||
                            (key.ends_with("_config") && key != "eva_config");
    if (is_variant && is_switched_on(value)) {
      reject("{}: \"{}\" is set, and ringtune does not implement it. Start from a plain LoRA adapter.",
             fields.place(), key);
    }
  }
}

bool pattern_matches(const JsonFields& fields, const std::string& pattern, const std::string& module) {
  try {
    return Regex(pattern).full_match(module);
  } catch (const Error& error) {
    reject("{}: {}", fields.place(), error.what());
  }
}

// A list holds names or their ends; a string is a pattern for the whole name.
bool selects(const JsonFields& fields, const std::string& key, const std::string& module) {
  if (!fields.has(key)) return false;
  const Json& selector = fields.json()[key];
  if (selector.is_string()) return pattern_matches(fields, selector.get<std::string>(), module);
  if (!selector.is_array() || !std::ranges::all_of(selector, &Json::is_string))
    fields.reject_value(key, "a list of names, or a pattern");
  return std::ranges::any_of(selector,
                             [&](const Json& name) { return is_named_by(module, name.get<std::string>()); });
}

// The spellings of a module's name that peft may have seen.
std::vector<std::string> module_spellings(const std::string& name) {
  std::vector<std::string> all = spellings_of(name);
  std::erase_if(all, [&](const std::string& other) {
    return other.size() < name.size() && !other.starts_with(kBasePrefix) &&
           !other.starts_with(kOldWrappedPrefix);
  });
  return all;
}

bool selects_any_spelling(const JsonFields& fields, const std::string& key, const std::string& name) {
  return std::ranges::any_of(module_spellings(name),
                             [&](const std::string& spelling) { return selects(fields, key, spelling); });
}

// The field holds ids by module, or a plain list, which is for the embedding.
AdapterConfig::TrainedTokens read_trained_tokens(const JsonFields& fields) {
  constexpr const char* kKey = "trainable_token_indices";
  if (!fields.has(kKey)) return {};
  const Json& given = fields.json()[kKey];
  const Json by_module = given.is_object() ? given : Json{{"embed_tokens", given}};
  for (const Json& ids : by_module) {
    if (!ids.is_array() ||
        !std::ranges::all_of(ids, [](const Json& id) { return id.is_number_unsigned() && id < INT32_MAX; }) ||
        ids.get<std::set<int64_t>>().size() != ids.size())
      fields.reject_value(kKey, "a list of different token ids, or one for each module");
  }
  return by_module.get<AdapterConfig::TrainedTokens>();
}

bool is_in_chosen_layer(const JsonFields& fields, const std::string& module) {
  const Json layers = fields.json().value("layers_to_transform", Json());
  if (!is_switched_on(layers)) return true;
  const Json chosen = layers.is_array() ? layers : Json::array({layers});
  return std::ranges::any_of(chosen, [&](const Json& layer) {
    if (!layer.is_number_integer()) fields.reject_value("layers_to_transform", "a list of layer numbers");
    return module.find("." + layer.dump() + ".") != std::string::npos;
  });
}

// The module's entry in rank_pattern or alpha_pattern.
template <class T>
std::optional<T> override_for(const JsonFields& fields, const std::string& key, const std::string& module) {
  const JsonFields patterns = fields.child(key);
  for (const auto& [pattern, value] : patterns.json().items()) {
    for (const std::string& spelling : module_spellings(module)) {
      if (pattern_matches(patterns, "(.*\\.)?(" + pattern + ")", spelling))
        return patterns.require<T>(pattern);
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_inside(std::string_view weight_name, std::string_view ending) {
  for (size_t dot = weight_name.find('.'); dot != std::string_view::npos;
       dot = weight_name.find('.', dot + 1)) {
    if (is_named_by(weight_name.substr(0, dot), ending)) return true;
  }
  return false;
}

AdapterConfig::AdapterConfig(const PeftOptions& options, const Layers& layers)
    : modules_to_save_(options.lora_modules_to_save) {
  Json config{{"peft_type", "LORA"},
              {"r", options.lora_r},
              {"lora_alpha", options.lora_alpha},
              {"use_rslora", options.use_rslora},
              {"bias", "none"}};
  choose_targets(options, lora_sites(layers), config);
  fields_ = std::make_shared<JsonFields>(config, "the LoRA options");
}

AdapterConfig::AdapterConfig(const Path& folder) {
  require_adapter_folder(folder);
  fields_ = std::make_shared<JsonFields>(folder / kAdapterConfigFile);
  reject_unimplemented(*fields_);
  if (!fields_->has("target_modules") && !fields_->has("target_parameters"))
    fields_->reject_value("target_modules", "a list of names, or a pattern");

  trained_tokens_ = read_trained_tokens(*fields_);
  modules_to_save_ = fields_->names("modules_to_save");
  // peft saves these whether or not the config lists them.
  if (fields_->get<std::string>("task_type", "") == "SEQ_CLS") {
    also_save("classifier");
    also_save("score");
  }
}

bool AdapterConfig::saves(const std::string& weight_name) const {
  return std::ranges::any_of(modules_to_save_,
                             [&](const std::string& name) { return is_inside(weight_name, name); });
}

void AdapterConfig::also_save(const std::string& module) {
  if (std::ranges::count(modules_to_save_, module) == 0) modules_to_save_.push_back(module);
}

bool AdapterConfig::keeps_ties() const { return fields_->get("ensure_weight_tying", false); }

AdapterConfig::Settings AdapterConfig::settings() const {
  const JsonFields& fields = *fields_;
  return {.place = fields.place(),
          .rank = fields.get("r", kDefaultRank),
          .alpha = fields.get("lora_alpha", kDefaultAlpha),
          .uses_rslora = fields.get("use_rslora", false),
          .task_type = fields.get<std::string>("task_type", ""),
          .base_model = fields.get<std::string>("base_model_name_or_path", ""),
          .revision = fields.find<std::string>("revision")};
}

double AdapterConfig::dropout() const {
  const double probability = fields_->get("lora_dropout", 0.0);
  if (probability < 0 || probability >= 1) fields_->reject_value("lora_dropout", "at least 0 and below 1");
  return probability;
}

std::optional<AdapterConfig::Shape> AdapterConfig::shape_for(const LoraSite& site) const {
  const JsonFields& fields = *fields_;
  const std::string& module = site.name;
  const char* key = site.is_parameter ? "target_parameters" : "target_modules";
  const bool is_chosen = fields.json().value(key, Json()) == "all-linear"
                             ? site.is_default
                             : selects_any_spelling(fields, key, module);
  if (!is_chosen || !is_in_chosen_layer(fields, module) ||
      selects_any_spelling(fields, "exclude_modules", module))
    return std::nullopt;
  const int64_t rank =
      override_for<int64_t>(fields, "rank_pattern", module).value_or(fields.get("r", kDefaultRank));
  if (rank < 1 || rank > 65536)
    reject("{}: the rank of {} is {}, but must be from 1 to 65536.", fields.place(), module, rank);
  const double alpha =
      override_for<double>(fields, "alpha_pattern", module).value_or(fields.get("lora_alpha", kDefaultAlpha));
  const auto divisor = static_cast<double>(rank);
  return Shape{rank, alpha / (fields.get("use_rslora", false) ? std::sqrt(divisor) : divisor)};
}

// A saved adapter may be in another spelling than this model's, and a plain name would match a wrapper's
// towers too.
void AdapterConfig::respell(const Layers& layers, Json& config) const {
  const std::vector<LoraSite> sites = lora_sites(layers);
  std::vector<std::string> chosen;
  bool is_spelt_so = !layers.is_wrapped;
  for (const LoraSite& site : sites) {
    if (site.is_parameter || !shape_for(site)) continue;
    chosen.push_back(site.name);
    is_spelt_so = is_spelt_so && (config["target_modules"] == "all-linear" ||
                                  selects(*fields_, "target_modules", site.name));
  }
  if (is_spelt_so) return;
  if (std::ranges::any_of(layers.lm_heads, [](const LmHead& head) { return !head.lora.empty(); }))
    chosen.emplace_back("lm_head");
  config["target_modules"] = exact_targets(chosen, sites, layers.is_wrapped);
  // peft refuses these beside a pattern.
  for (const char* key : {"layers_to_transform", "layers_pattern"}) {
    if (config["target_modules"].is_string()) config.erase(key);
  }
}

std::string AdapterConfig::as_json(const PeftOptions& options, const Layers& layers,
                                   const std::string& base_model, const std::string& commit,
                                   std::string_view task_type) const {
  Json config = fields_->json();
  respell(layers, config);
  if (!trained_tokens_.empty()) config["trainable_token_indices"] = trained_tokens_;
  std::error_code not_a_folder;
  const bool is_local = std::filesystem::is_directory(base_model, not_a_folder);
  config["base_model_name_or_path"] =
      is_local ? std::filesystem::absolute(base_model).lexically_normal().string() : base_model;
  // A branch may move on to other weights than these.
  config["revision"] = commit.empty() ? Json() : Json(commit);
  config["task_type"] = task_type;
  config["modules_to_save"] = modules_to_save_.empty() ? Json() : Json(modules_to_save_);
  config["lora_dropout"] = options.lora_dropout;
  config["inference_mode"] = true;
  // peft declares alpha as an integer.
  if (options.lora_alpha == std::floor(options.lora_alpha))
    config["lora_alpha"] = std::llround(options.lora_alpha);
  return json_text(config, 2) + "\n";
}

}  // namespace ringtune
