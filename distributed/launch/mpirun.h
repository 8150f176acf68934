#pragma once

#include <sys/types.h>

#include <span>
#include <string>

namespace ringtune {

// The one that belongs to the library we link, which the first on the PATH may not.
std::string default_mpirun();

// Starts an mpirun that runs this program, with `arguments`, on `ranks` local ranks. It gets no signal from
// the terminal, and ends if this process does.
pid_t start_mpirun(int64_t ranks, std::span<const std::string> arguments);

}  // namespace ringtune
