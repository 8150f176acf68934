#pragma once

#include <string>
#include <vector>

#include "core/options/options.h"

// Makes options fit to be handed to a process that starts later, and elsewhere.
namespace ringtune {

// A command line that gives these options with no file: those that were set, or are not the defaults.
// Rejects a value that only a file can express.
std::vector<std::string> options_as_flags(const Options& options);

// Resets the options that only submit reads. Returns the names of those that were set.
std::vector<std::string> reset_slurm_options(Options& options);

// The same options for a process in any folder: each path is absolute.
Options with_absolute_paths(Options options);

}  // namespace ringtune
