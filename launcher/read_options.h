#pragma once

#include <span>
#include <string>

#include "core/options/options.h"

namespace ringtune {

// parse_options, with the data sets that a recipe names turned into files, and the task's name checked.
Options read_options(std::span<const std::string> arguments, const CommandDefaults& defaults);

// Resets Slurm's options for all commands but submit, so that one file serves them all and the ranks need not
// agree on these. A plan for a named card keeps them.
void set_aside_slurm_options(Options& options, bool plans);

}  // namespace ringtune
