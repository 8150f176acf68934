#pragma once

#include <memory>

#include "core/ranks/communicator.h"
#include "kernels/ops/ops.h"

namespace ringtune {

// Sets NCCL's environment variables. With `ranks_share_gpu`, as in tests, all ranks may use one GPU.
void configure_nccl(int rank, bool ranks_share_gpu);

// Collective. The ranks of `world`, summing GPU memory on `stream`; text still travels over `world`. The
// calling thread must be bound to its GPU.
std::unique_ptr<Communicator> connect_nccl(Communicator& world, cuda::Stream stream);

// The version of the NCCL that was loaded; "none" in a build without GPU code.
std::string nccl_version();

}  // namespace ringtune
