#pragma once

#include <optional>

#include "core/options/device_options.h"
#include "core/ranks/communicator.h"

namespace ringtune {

struct Placement {
  std::optional<int> gpu;  // among those visible; none for the CPU
  int threads = 1;
};

// Collective: the ranks exchange what they see, and each works out its own place.
Placement find_placement(Communicator& ranks, DeviceChoice choice);

// For tests on a machine with one GPU: RINGTUNE_TEST_SHARE_GPU puts all ranks on it.
bool ranks_share_one_gpu();

// How many cores this process can keep busy, if it is the only one at work.
int usable_cores();

// The cores that a process may run on; 0 is this one. None for a process that cannot be asked.
std::vector<int> allowed_cpus(int process = 0);

}  // namespace ringtune
