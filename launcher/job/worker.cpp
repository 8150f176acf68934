#include "launcher/job/worker.h"

#include <algorithm>

#include "core/layers/product_check.h"
#include "core/support/activity.h"
#include "core/support/clock.h"
#include "distributed/collectives/nccl.h"
#include "distributed/collectives/together.h"
#include "kernels/devices/cpu_device.h"
#include "kernels/devices/cuda_device.h"
#include "kernels/devices/host_limits.h"
#include "launcher/job/device_rates.h"

namespace ringtune {
namespace {

constexpr const char* kOtherRoutes =
    "The link between the devices is faulty. On GPUs, try NCCL_P2P_DISABLE=1 within a node, and "
    "NCCL_IB_DISABLE=1 or NCCL_SOCKET_IFNAME between nodes.";

std::unique_ptr<Device> bind_device(Communicator& world, const Placement& placement, DeviceOpener open) {
  const activity::PhaseScope phase({"opening its device"});
  std::unique_ptr<Device> device;
  together(world, [&] {
    device = open(placement, world.position().local_size);
    set_cpu_threads(placement.threads);
    activity::set_device(device->traits().name);
  });
  return device;
}

}  // namespace

std::unique_ptr<Device> open_device(const Placement& placement, int local_ranks) {
  if (placement.gpu) return open_cuda_device(*placement.gpu);
  return std::make_unique<CpuDevice>(local_ranks);
}

Worker::Worker(Communicator& world, const DeviceOptions& options, DeviceOpener open)
    : world_(world),
      placement_(find_placement(world, options.device)),
      device_(bind_device(world, placement_, open)),
      compute_{*device_} {
  take_dtype(options);
}

void Worker::take_dtype(const DeviceOptions& options) {
  const Device::Traits& traits = device_->traits();
  const bool all_have_bfloat16 = world_.is_true_on_all(traits.has_bfloat16);
  together(world_, [&] {
    compute_.dtype = choose_dtype(options.dtype, traits, all_have_bfloat16);
    compute_.attention = choose_attention(options.attn_implementation, traits, compute_.dtype);
  });
}

DeviceSpec Worker::spec() const {
  return {device_->traits().is_gpu,    compute_.dtype,        compute_.attention,        world_.size(),
          placement_.threads,          device_->used_bytes(), device_->traits().has_fp8, rates_,
          world_.position().local_size};
}

MemoryLimits Worker::free_memory() const {
  return {device_->free_bytes() / (ranks_share_one_gpu() ? world_.size() : 1),
          free_host_bytes() / world_.position().local_size};
}

void Worker::connect() {
  together(world_, [&] {
    check_matrix_products(compute_);
    // The CPU's plans do not depend on its rates.
    if (placement_.gpu) rates_ = rates_of(compute_);
  });
  if (placement_.gpu && world_.size() > 1) {
    const activity::PhaseScope phase({"connecting NCCL", kOtherRoutes});
    nccl_ = connect_nccl(world_, device_->stream());
  }
  check_all_reduce(1024);
}

double Worker::check_all_reduce(int64_t count) const {
  // Small whole numbers sum exactly, and a rank that is left out or counted twice shows.
  const auto contribution = [](int rank) { return rank % 251 + 1; };
  Tensor values;
  together(world_, [&] {
    values = device_->empty({count}, at::kFloat).fill_(contribution(world_.rank()));
    device_->synchronize();
  });
  const auto start = std::chrono::steady_clock::now();
  {
    const activity::PhaseScope phase(
        {"testing the link to the other ranks", kOtherRoutes, /*is_brief=*/true});
    activity::begin_wait();
    ranks().all_reduce({values.data_ptr<float>(), static_cast<size_t>(count)});
    device_->synchronize();
    activity::end_wait();
  }
  const double seconds = seconds_since(start);

  together(world_, [&] {
    int expected = 0;
    for (int rank = 0; rank < world_.size(); ++rank) expected += contribution(rank);
    if (!values.eq(expected).all().item<bool>()) {
      fail("a test all-reduce gave a wrong sum on {}. {}", device_->traits().name, kOtherRoutes);
    }
  });
  return seconds;
}

}  // namespace ringtune
