#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/options/model_options.h"
#include "launcher/commands/command.h"

namespace ringtune {

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view example;
  void (*run)(const Invocation&);
  bool uses_devices;                            // and starts a rank on each
  std::string_view common_options;              // which --help shows
  std::vector<std::string_view> unused_groups;  // of options, which even --help=all leaves out
  CommandDefaults defaults;
};

// Returns null when no command has this name.
const Command* find_command(std::string_view name);

std::string usage();

// The answer to --help or --version, which need neither MPI nor valid options.
std::optional<std::string> plain_answer(const std::vector<std::string>& arguments);

}  // namespace ringtune
