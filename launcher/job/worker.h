#pragma once

#include <memory>

#include "core/layers/pass.h"
#include "core/memory/plan.h"
#include "core/ranks/communicator.h"
#include "distributed/placement/placement.h"
#include "launcher/job/device_spec.h"

namespace ringtune {

// Tests run the program on a device of their own.
using DeviceOpener = std::unique_ptr<Device> (*)(const Placement& placement, int local_ranks);

// The GPU that the placement names, or the CPU.
std::unique_ptr<Device> open_device(const Placement& placement, int local_ranks);

// One rank with its device. Constructing it, take_dtype and connect are collective.
class Worker {
 public:
  // Binds the device, and agrees on a dtype with the other ranks.
  Worker(Communicator& world, const DeviceOptions& options, DeviceOpener open);

  // Chooses the dtype again, once the model is known. Call it before connect().
  void take_dtype(const DeviceOptions& options);

  // Creates and checks the cuBLAS handles and NCCL's connections, which take memory that no plan can see.
  void connect();

  Device& device() const { return *device_; }
  const Compute& compute() const { return compute_; }
  int threads() const { return placement_.threads; }
  DeviceSpec spec() const;
  // This rank's share of the free memory.
  MemoryLimits free_memory() const;
  // The communicator that sums tensors in the device's memory. Call connect() first.
  Communicator& ranks() const { return nccl_ ? *nccl_ : world_; }

  // Collective: sums `count` values, checks the result, and returns the seconds that it took.
  double check_all_reduce(int64_t count) const;

 private:
  Communicator& world_;
  Placement placement_;
  std::unique_ptr<Device> device_;
  Compute compute_;
  std::optional<Rates> rates_;
  std::unique_ptr<Communicator> nccl_;
};

}  // namespace ringtune
