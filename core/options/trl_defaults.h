#pragma once

#include <string_view>

#include "core/options/options.h"

// What `defaults: trl` fills in. Those of TRL's defaults that change only speed and memory stay the
// planner's.
namespace ringtune {

// Applies the defaults that need no model. Call it when all that the user set has been read.
void apply_trl_defaults(Options& options);

// Applies the defaults that depend on the model.
void apply_trl_defaults(Options& options, std::string_view model_type, int64_t max_positions);

// Rejects a file in TRL's form that does not say what is trained, since TRL's default is not ours.
void require_method(const Options& options);

}  // namespace ringtune
