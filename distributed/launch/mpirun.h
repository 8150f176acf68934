#pragma once

#include <sys/types.h>

#include <span>
#include <string>

namespace ringtune {

// The mpirun of the MPI library that we link. The first one on the PATH may be another's.
std::string default_mpirun();

// Starts an mpirun that runs this program, with `arguments`, on `ranks` local ranks. It gets no signal from
// the terminal, and ends if this process does.
pid_t start_mpirun(int64_t ranks, std::span<const std::string> arguments);

}  // namespace ringtune
