#pragma once

#include <functional>
#include <span>
#include <string>

#include "core/options/foreign_settings.h"
#include "core/options/options.h"

namespace ringtune {

// Reads the settings that only a higher layer understands, such as data sets and the names of tasks.
using SettingsReader = std::function<void(Options&, const SettingMap&, IgnoredNote&, Faults&)>;

// Reads `[CONFIG.yaml] [--option value]...`; flags override the file. Rejects unknown names, bad values and
// contradictions, all in one message. Whether a command has all that it needs is the command's business.
Options parse_options(std::span<const std::string> arguments, const CommandDefaults& defaults = {},
                      const SettingsReader& read_the_rest = nullptr);

// The output_dir that the file would give without any flags.
std::string output_dir_of_file(const std::string& config_file);

}  // namespace ringtune
