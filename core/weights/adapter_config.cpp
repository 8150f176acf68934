#include "core/weights/adapter_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/options/peft_options.h"
#include "core/support/json.h"
#include "core/text/regex.h"

namespace ringtune {
namespace {

// peft's defaults.
constexpr int64_t kDefaultRank = 8;
constexpr double kDefaultAlpha = 8;

bool is_named_by(const std::string& module, const std::string& name) {
  return module == name || module.ends_with("." + name);
}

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
  static const std::set<std::string> variants{
      "alora_invocation_tokens", "layer_replication", "lora_bias",
      "ensure_weight_tying",     "target_parameters", "trainable_token_indices"};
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
  const Json& selector = fields.json()[key];
  if (selector.is_string())
    return selector == "all-linear" || pattern_matches(fields, selector.get<std::string>(), module);
  if (!selector.is_array() || !std::ranges::all_of(selector, &Json::is_string))
    fields.reject_value(key, "a list of names, or a pattern");
  return std::ranges::any_of(selector,
                             [&](const Json& name) { return is_named_by(module, name.get<std::string>()); });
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
    if (pattern_matches(patterns, "(.*\\.)?(" + pattern + ")", module)) return patterns.require<T>(pattern);
  }
  return std::nullopt;
}

std::set<std::string> short_names(std::span<const std::string> modules) {
  std::set<std::string> names;
  for (const std::string& module : modules) names.insert(module.substr(module.rfind('.') + 1));
  return names;
}

}  // namespace

bool is_inside(std::string_view weight_name, std::string_view ending) {
  for (size_t dot = weight_name.find('.'); dot != std::string_view::npos;
       dot = weight_name.find('.', dot + 1)) {
    if (is_named_by(std::string(weight_name.substr(0, dot)), std::string(ending))) return true;
  }
  return false;
}

AdapterConfig::AdapterConfig(const PeftOptions& options, std::span<const std::string> modules)
    : modules_to_save_(options.lora_modules_to_save) {
  for (const std::string& name : options.lora_target_modules) {
    if (std::ranges::none_of(modules, [&](const std::string& module) { return is_named_by(module, name); })) {
      reject("lora_target_modules: the model's blocks have no linear layer \"{}\". Choose from {}.", name,
             fmt::join(short_names(modules), ", "));
    }
  }
  const Json config{
      {"peft_type", "LORA"},
      {"r", options.lora_r},
      {"lora_alpha", options.lora_alpha},
      {"use_rslora", options.use_rslora},
      {"bias", "none"},
      {"target_modules",
       options.lora_target_modules.empty() ? Json(short_names(modules)) : Json(options.lora_target_modules)}};
  fields_ = std::make_shared<JsonFields>(config, "the LoRA options");
}

AdapterConfig::AdapterConfig(const Path& folder) {
  require_adapter_folder(folder);
  fields_ = std::make_shared<JsonFields>(folder / kAdapterConfigFile);
  reject_unimplemented(*fields_);
  if (!fields_->has("target_modules"))
    fields_->reject_value("target_modules", "a list of names, or a pattern");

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

std::optional<AdapterConfig::Shape> AdapterConfig::shape_for(const std::string& module) const {
  const JsonFields& fields = *fields_;
  if (!selects(fields, "target_modules", module) || !is_in_chosen_layer(fields, module) ||
      (fields.has("exclude_modules") && selects(fields, "exclude_modules", module))) {
    return std::nullopt;
  }
  const int64_t rank =
      override_for<int64_t>(fields, "rank_pattern", module).value_or(fields.get("r", kDefaultRank));
  if (rank < 1 || rank > 65536)
    reject("{}: the rank of {} is {}, but must be from 1 to 65536.", fields.place(), module, rank);
  const double alpha =
      override_for<double>(fields, "alpha_pattern", module).value_or(fields.get("lora_alpha", kDefaultAlpha));
  const auto divisor = static_cast<double>(rank);
  return Shape{rank, alpha / (fields.get("use_rslora", false) ? std::sqrt(divisor) : divisor)};
}

std::string AdapterConfig::as_json(const PeftOptions& options, const std::string& base_model,
                                   const std::string& commit, std::string_view task_type) const {
  Json config = fields_->json();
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
