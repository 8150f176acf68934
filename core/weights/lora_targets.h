#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>

#include "core/layers/layers.h"

// The places where LoRA can go, and how peft's config names them.
namespace ringtune {

struct PeftOptions;

struct LoraSite {
  std::string name;                    // of a module, or of a bare parameter
  bool is_parameter = false;           // it is named in target_parameters, and not in target_modules
  bool is_default = false;             // it gets LoRA when no layers are named
  std::vector<std::string> old_names;  // of the modules that such a parameter was
};

LoraSite site_of(const Linear& linear, const Projection& projection);
// All but the language model's head.
std::vector<LoraSite> lora_sites(const Layers& layers);

// peft's rule for a list of targets: the whole name, or its last parts.
bool is_named_by(std::string_view name, std::string_view ending);

// Writes the fields of a new adapter's config that choose its sites. Rejects a name that chooses none.
void choose_targets(const PeftOptions& options, std::span<const LoraSite> sites, nlohmann::json& config);

// target_modules for exactly the `chosen` of a model's modules. It leaves a wrapper's towers alone.
nlohmann::json exact_targets(std::span<const std::string> chosen, std::span<const LoraSite> sites,
                             bool is_wrapped);

}  // namespace ringtune
