#include "core/weights/lora_targets.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/options/peft_options.h"
#include "core/support/json.h"

namespace ringtune {
namespace {

std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// How target_parameters names it in every block.
std::string parameter_name(const LoraSite& site) {
  return site.name.ends_with(".weight") ? site.old_names.front() + ".weight" : last_part(site.name);
}

// "down_proj" alone means the experts' only where they once had modules of that name.
bool is_its_own_name(const LoraSite& site, const std::string& name) {
  return is_named_by(site.name, name) && (!site.is_parameter || (site.is_default && name != "down_proj"));
}

bool names(const std::string& name, const LoraSite& site) {
  return (is_its_own_name(site, name) && site.is_default) || std::ranges::count(site.old_names, name) > 0;
}

std::set<std::string> choices_among(std::span<const LoraSite> sites) {
  std::set<std::string> choices;
  for (const LoraSite& site : sites) {
    choices.insert(site.old_names.begin(), site.old_names.end());
    if (site.is_default && site.old_names.empty())
      choices.insert((site.is_parameter ? "experts." : "") + last_part(site.name));
  }
  return choices;
}

// The entry of target_parameters that the given names ask for at this site. Empty if they do not.
std::string parameter_target(const LoraSite& site, const std::vector<std::string>& given) {
  if (given.empty()) return site.is_default ? parameter_name(site) : "";
  for (const std::string& name : given) {
    if (is_its_own_name(site, name)) return name;
  }
  const auto named = std::ranges::count_if(
      site.old_names, [&](const std::string& name) { return std::ranges::count(given, name) > 0; });
  if (named > 0 && named < std::ssize(site.old_names))
    reject("lora_target_modules: the experts' {} are one matrix. Name both or neither.",
           fmt::join(site.old_names, " and "));
  return named > 0 ? parameter_name(site) : "";
}

}  // namespace

bool is_named_by(std::string_view name, std::string_view ending) {
  return name.ends_with(ending) &&
         (name.size() == ending.size() || name[name.size() - ending.size() - 1] == '.');
}

LoraSite site_of(const Linear& linear, const Projection& projection) {
  return {linear.is_bare_parameter ? projection.matrix->name : projection.module, linear.is_bare_parameter,
          !linear.is_head, linear.lora_names};
}

std::vector<LoraSite> lora_sites(const Layers& layers) {
  std::vector<LoraSite> sites;
  for (const Linear& linear : layers.linears) {
    for (const Projection& projection : linear.projections) sites.push_back(site_of(linear, projection));
  }
  return sites;
}

void choose_targets(const PeftOptions& options, std::span<const LoraSite> sites, Json& config) {
  const std::vector<std::string>& given = options.lora_target_modules;
  std::vector<std::string> modules;
  for (const std::string& name : given) {
    if (std::ranges::none_of(sites, [&](const LoraSite& site) { return names(name, site); })) {
      reject("lora_target_modules: the model's blocks have no linear layer \"{}\". Choose from {}.", name,
             fmt::join(choices_among(sites), ", "));
    }
    if (std::ranges::any_of(sites,
                            [&](const LoraSite& site) { return !site.is_parameter && names(name, site); }))
      modules.push_back(name);
  }
  std::set<std::string> defaults;
  std::set<std::string> parameters;
  for (const LoraSite& site : sites) {
    if (!site.is_parameter && site.is_default) defaults.insert(last_part(site.name));
    if (site.is_parameter) parameters.insert(parameter_target(site, given));
  }
  config["target_modules"] = given.empty() ? Json(defaults) : Json(modules);
  parameters.erase("");
  if (parameters.empty()) return;
  config["target_parameters"] = parameters;
  if (std::ranges::none_of(parameters,
                           [](const std::string& name) { return name.ends_with("gate_up_proj"); }))
    return;
  // As in peft, one adapter of twice the rank stands for those of gate and up.
  constexpr const char* kFused = R"(.*\.gate_up_proj)";
  config["rank_pattern"][kFused] = 2 * options.lora_r;
  config["alpha_pattern"][kFused] = 2 * options.lora_alpha;
}

Json exact_targets(std::span<const std::string> chosen, std::span<const LoraSite> sites, bool is_wrapped) {
  std::set<std::string> endings;
  for (const std::string& module : chosen) endings.insert(last_part(module));
  const auto matched = std::ranges::count_if(sites, [&](const LoraSite& site) {
    return !site.is_parameter && site.name.starts_with(kWrappedPrefix) &&
           endings.contains(last_part(site.name));
  });
  if (!is_wrapped || chosen.empty() || matched != std::ssize(chosen)) return chosen;
  return fmt::format(R"(model\.language_model\.(.*\.)?({}))", fmt::join(endings, "|"));
}

}  // namespace ringtune
