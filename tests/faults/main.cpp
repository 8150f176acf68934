// ringtune on a CPU that MISHAP and FAILED_ALLOCATIONS can disturb. With DEAD_DEVICE, opening it throws where
// nothing can catch it, as CUDA does after a fault.

#include <thread>

#include "core/support/environment.h"
#include "kernels/devices/cpu_device.h"
#include "launcher/program.h"
#include "tests/faults/failing_allocator.h"
#include "tests/faults/mishaps.h"

namespace ringtune {
namespace {

std::unique_ptr<Device> open_disturbed_cpu(const Placement& /*placement*/, int local_ranks) {
  if (environment("DEAD_DEVICE")) {
    std::thread([] { TORCH_CHECK(false, "CUDA error: an illegal memory access was encountered"); }).join();
  }
  return std::make_unique<WithMishap<WithFailures<CpuDevice>>>(local_ranks);
}

}  // namespace
}  // namespace ringtune

int main(int argc, char** argv) {
  return ringtune::run_program({argv + 1, argv + argc}, ringtune::open_disturbed_cpu);
}
