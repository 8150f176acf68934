#pragma once

#include <memory>

#include "core/ranks/communicator.h"
#include "core/support/error.h"

namespace ringtune {

// All ranks of the job, summing host memory. Destroying it leaves MPI, which all ranks must do together.
class World : public Communicator {
 public:
  using Communicator::Communicator;
  // Ends every rank now, for a failure that no watchdog can tell the others of.
  [[noreturn]] virtual void abort(ExitStatus status) = 0;
};

// Sets MPI's environment variables.
void configure_mpi();

// Starts MPI. Without `use_mpi`, the world is this process alone.
std::unique_ptr<World> join_world(bool use_mpi);

std::string mpi_version();

}  // namespace ringtune
