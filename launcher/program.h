#pragma once

#include <string>
#include <vector>

#include "launcher/commands/command.h"

namespace ringtune {

// The whole program. It returns the exit status, or ends the process with it.
int run_program(const std::vector<std::string>& arguments, DeviceOpener open);

}  // namespace ringtune
