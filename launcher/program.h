#pragma once

#include <string>
#include <vector>

#include "launcher/commands/command.h"

namespace ringtune {

// The whole program. Returns its exit status.
int run_program(const std::vector<std::string>& arguments, DeviceOpener open);

}  // namespace ringtune
