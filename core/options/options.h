#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/options/batch_options.h"
#include "core/options/checkpoint_options.h"
#include "core/options/data_options.h"
#include "core/options/device_options.h"
#include "core/options/evaluation_options.h"
#include "core/options/generation_options.h"
#include "core/options/memory_options.h"
#include "core/options/model_options.h"
#include "core/options/optimizer_options.h"
#include "core/options/output_options.h"
#include "core/options/peft_options.h"
#include "core/options/preference_options.h"
#include "core/options/slurm_options.h"
#include "core/options/watchdog_options.h"

namespace ringtune {

// Everything that a user can set, under the options' own names. An empty optional or string means "work it
// out". Only the code that reads or resolves options includes this header. All other code takes the parts
// that it needs, so a new option recompiles little.
// NOLINTNEXTLINE(misc-multiple-inheritance): the parts are plain data, and share no names.
struct Options : ModelOptions,
                 DataOptions,
                 PeftOptions,
                 PreferenceOptions,
                 BatchOptions,
                 OptimizerOptions,
                 EvaluationOptions,
                 GenerationOptions,
                 DeviceOptions,
                 MemoryOptions,
                 CheckpointOptions,
                 WatchdogOptions,
                 SlurmOptions,
                 OutputOptions {
  // The current names of the options that the user set, by flag or in the YAML file.
  std::set<std::string> given;
  // The options that the command line names, even if as null.
  std::set<std::string> flagged;
  // The YAML file's path. Empty when there are only flags.
  std::string config_file;
  // What to tell the user about how the settings were taken, a sentence or two each.
  std::vector<std::string> notes;
};

}  // namespace ringtune
