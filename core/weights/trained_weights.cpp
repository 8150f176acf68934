#include "core/weights/trained_weights.h"

#include <algorithm>
#include <map>

#include "core/options/model_options.h"
#include "core/options/peft_options.h"
#include "core/support/error.h"
#include "core/weights/weight_names.h"

namespace ringtune {
namespace {

// Its projections lie one under the other, so that they still take one product.
void train_whole(const Linear& linear, Parameters& parameters) {
  for (const Projection& projection : linear.projections) {
    const bool is_stacked = &projection != &linear.projections.front();
    for (Weight* weight : {projection.matrix, projection.bias}) {
      if (weight != nullptr) weight->trained = &parameters.declare(weight->name, weight->shape, is_stacked);
    }
  }
}

bool is_saved(const Linear& linear, const AdapterConfig& config) {
  const Projection& first = linear.projections.front();
  const bool saved = config.saves(first.matrix->name);
  for (const Projection& projection : linear.projections) {
    if (config.saves(projection.matrix->name) != saved) {
      reject("lora_modules_to_save: {} and {} are computed as one layer. Save both or neither.", first.module,
             projection.module);
    }
  }
  return saved;
}

// An option that names the same modules in other words is no contradiction.
void check_given_options(const Layers& layers, const AdapterConfig& config, const FrozenOptions& options) {
  const auto reject_difference = [&](std::string_view option, const std::string& name) {
    reject("{} and the adapter in {} differ on {}. An adapter brings its own settings: leave the option out.",
           option, options.model().adapter, name);
  };
  for (const std::string& module : options.peft().lora_modules_to_save) {
    bool names_something = false;
    for (const Weight& weight : layers.weights) {
      if (weight.is_buffer || !is_inside(weight.name, module)) continue;
      names_something = true;
      if (!config.saves(weight.name)) reject_difference("lora_modules_to_save", weight.name);
    }
    if (!names_something && options.is_given("lora_modules_to_save")) {
      reject(
          "lora_modules_to_save: the model has no module \"{}\". Use the end of a module's name, such as "
          "embed_tokens.",
          module);
    }
  }

  if (!options.is_given("lora_target_modules")) return;
  const AdapterConfig asked(options.peft(), layers);
  for (const LoraSite& site : lora_sites(layers)) {
    if (site.is_default && asked.shape_for(site).has_value() != config.shape_for(site).has_value())
      reject_difference("lora_target_modules", site.name);
  }
}

Lora lora_for(const Linear& linear, const AdapterConfig& config, double dropout, Parameters& parameters) {
  std::vector<Lora::TargetModule> targets;
  for (int64_t first_output = 0; const Projection& projection : linear.projections) {
    if (const auto shape = config.shape_for(site_of(linear, projection)))
      targets.push_back({projection.module, first_output, projection.outputs, shape->rank, shape->scale});
    first_output += projection.outputs;
  }
  if (linear.is_bare_parameter && !targets.empty() && dropout > 0) {
    reject(
        "lora_dropout is {}, but LoRA on {} cannot have dropout: peft would not load it. Set lora_dropout to "
        "0, or name only attention's layers in lora_target_modules.",
        dropout, targets.front().module);
  }
  if (linear.experts == 0 || targets.empty()) return {targets, linear.inputs, dropout, parameters};

  // peft names the adapter after the experts' module, and nests that of gate and up inside that of down.
  Lora::TargetModule& all = targets.front();
  const std::string experts = all.module.substr(0, all.module.rfind('.'));
  const bool is_nested = !all.module.ends_with(".down_proj") &&
                         config.shape_for({experts + ".down_proj", /*is_parameter=*/true});
  all = {experts + (is_nested ? ".base_layer" : ""), 0, all.outputs / linear.experts,
         all.rank * linear.experts, all.scale};
  return {targets, linear.inputs, dropout, parameters};
}

void train_saved_modules(Layers& layers, const AdapterConfig& config, Parameters& parameters) {
  std::map<std::string, const Parameter*> tied;
  for (Weight& weight : layers.weights) {
    if (weight.trained != nullptr || weight.is_buffer) continue;
    if (config.keeps_ties() &&
        std::ranges::any_of(weight.tied_names, [&](const std::string& name) { return config.saves(name); })) {
      const Parameter*& shared = tied[weight.tied_names.front()];
      if (shared == nullptr) shared = &parameters.declare(weight.name, weight.shape);
      weight.trained = shared;
    } else if (config.saves(weight.name)) {
      weight.trained = &parameters.declare(weight.name, weight.shape);
    }
  }
}

void adapt_head(LmHead& head, const AdapterConfig& config, Parameters& parameters) {
  const std::string module = module_of(*head.matrix);
  const auto shape = config.shape_for({module});
  if (shape && head.matrix->trained == nullptr)
    head.lora = Lora({{module, 0, head.rows(), shape->rank, shape->scale}}, head.matrix->shape[1],
                     /*dropout=*/0, parameters);
}

std::vector<int64_t> trained_ids_of(const Weight& table, const AdapterConfig& config) {
  for (const auto& [ending, ids] : config.trained_tokens()) {
    if (!std::ranges::any_of(spellings_of(module_of(table)),
                             [&](const std::string& module) { return is_named_by(module, ending); }))
      continue;
    if (!ids.empty() && std::ranges::max(ids) >= table.shape.front()) {
      reject("{}: trainable_token_indices has {}, and {} has only {} rows. Use the adapter's own base model.",
             config.settings().place, std::ranges::max(ids), table.name, table.shape.front());
    }
    return ids;
  }
  return {};
}

void train_token_rows(Layers& layers, const AdapterConfig& config, Parameters& parameters) {
  const Weight* embedding = nullptr;
  for (Weight& table : layers.weights) {
    const bool is_head = std::ranges::count(layers.lm_heads, &table, &LmHead::matrix) > 0;
    if (table.shape.size() != 2 || !(table.has_token_rows || is_head) || table.trained != nullptr) continue;
    if (!is_head) embedding = &table;
    // As in peft, a head that is tied to the embedding has its trained rows too.
    if (is_head && embedding != nullptr && embedding->trained_rows != nullptr && !table.tied_names.empty()) {
      table.trained_row_ids = embedding->trained_row_ids;
      table.trained_rows = embedding->trained_rows;
      continue;
    }
    table.trained_row_ids = trained_ids_of(table, config);
    if (table.trained_row_ids.empty()) continue;
    table.trained_rows = &parameters.declare(module_of(table) + std::string(kTrainedRowsSuffix),
                                             {std::ssize(table.trained_row_ids), table.shape[1]});
  }
}

}  // namespace

void attach_adapter(Layers& layers, const AdapterConfig& config, const FrozenOptions& options,
                    Parameters& parameters) {
  check_given_options(layers, config, options);
  for (Linear& linear : layers.linears) {
    if (is_saved(linear, config)) {
      train_whole(linear, parameters);
    } else {
      linear.lora = lora_for(linear, config, options.peft().lora_dropout, parameters);
    }
  }
  if (std::ranges::all_of(layers.linears, [](const Linear& linear) { return linear.lora.empty(); })) {
    if (options.model().adapter.empty())
      reject("lora_modules_to_save leaves no layer for LoRA. To train all weights, set use_peft to false.");
    reject("the adapter in {} targets no linear layer of this model's blocks. Use its own base model.",
           options.model().adapter);
  }
  train_saved_modules(layers, config, parameters);
  for (LmHead& head : layers.lm_heads) adapt_head(head, config, parameters);
  train_token_rows(layers, config, parameters);
}

void train_all_weights(Layers& layers, Parameters& parameters) {
  for (const Linear& linear : layers.linears) train_whole(linear, parameters);

  std::map<std::string, const Parameter*> by_stored_name;
  for (Weight& weight : layers.weights) {
    if (weight.trained != nullptr || weight.is_buffer) continue;
    const Parameter*& shared = by_stored_name[weight.stored_name];
    if (shared == nullptr) shared = &parameters.declare(weight.name, weight.shape);
    weight.trained = shared;
  }
}

}  // namespace ringtune
