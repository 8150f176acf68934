#pragma once

#include "core/layers/layers.h"
#include "core/options/frozen_options.h"
#include "core/weights/adapter_config.h"

// Which of a model's values become parameters.
namespace ringtune {

// The names of the blocks' linear modules.
std::vector<std::string> linear_modules(const Layers& layers);

// Gives the chosen layers their LoRA matrices, and the modules to save their own copies. As in peft, a saved
// module is no longer tied to any other.
void attach_adapter(Layers& layers, const AdapterConfig& config, const FrozenOptions& options,
                    Parameters& parameters);
// The last step of attach_adapter, for modules to save that were added to the config afterwards.
void train_saved_modules(Layers& layers, const AdapterConfig& config, Parameters& parameters);

// Full fine-tuning. The weights must have been located: tied ones share a parameter.
void train_all_weights(Layers& layers, Parameters& parameters);

}  // namespace ringtune
