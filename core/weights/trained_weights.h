#pragma once

#include "core/layers/layers.h"
#include "core/options/frozen_options.h"
#include "core/weights/adapter_config.h"

// Which of a model's values become parameters.
namespace ringtune {

// Gives the chosen layers their LoRA matrices, and the modules to save their own copies. As in peft, a saved
// module is no longer tied to any other.
void attach_adapter(Layers& layers, const AdapterConfig& config, const FrozenOptions& options,
                    Parameters& parameters);

// Full fine-tuning. The weights must have been located: tied ones share a parameter.
void train_all_weights(Layers& layers, Parameters& parameters);

}  // namespace ringtune
