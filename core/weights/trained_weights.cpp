#include "core/weights/trained_weights.h"

#include <algorithm>
#include <map>

#include "core/options/model_options.h"
#include "core/options/peft_options.h"
#include "core/support/error.h"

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
  const std::vector<std::string> modules = linear_modules(layers);
  const AdapterConfig asked(options.peft(), modules);
  for (const std::string& module : modules) {
    if (asked.shape_for(module).has_value() != config.shape_for(module).has_value())
      reject_difference("lora_target_modules", module);
  }
}

Lora lora_for(const Linear& linear, const AdapterConfig& config, double dropout, Parameters& parameters) {
  std::vector<Lora::TargetModule> targets;
  for (int64_t first_output = 0; const Projection& projection : linear.projections) {
    if (const auto shape = config.shape_for(projection.module))
      targets.push_back({projection.module, first_output, projection.outputs, shape->rank, shape->scale});
    first_output += projection.outputs;
  }
  return {targets, linear.inputs, dropout, parameters};
}

}  // namespace

std::vector<std::string> linear_modules(const Layers& layers) {
  std::vector<std::string> modules;
  for (const Linear& linear : layers.linears) {
    if (linear.is_head) continue;
    for (const Projection& projection : linear.projections) modules.push_back(projection.module);
  }
  return modules;
}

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
}

void train_saved_modules(Layers& layers, const AdapterConfig& config, Parameters& parameters) {
  for (Weight& weight : layers.weights) {
    if (weight.trained == nullptr && !weight.is_buffer && config.saves(weight.name))
      weight.trained = &parameters.declare(weight.name, weight.shape);
  }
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
