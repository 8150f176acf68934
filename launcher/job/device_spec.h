#pragma once

#include "core/memory/plan.h"
#include "core/options/device_options.h"
#include "core/options/frozen_options.h"
#include "kernels/device.h"
#include "kernels/devices/cards.h"

namespace ringtune {

// Where a job would run. It need not be a device that this process has.
struct DeviceSpec {
  bool on_gpu;
  DType dtype;
  AttentionKernel attention;
  int ranks;
  int threads;
  int64_t held_bytes;
  bool has_fp8;
  std::optional<Rates> rates;  // in the dtype, where they are known
  int node_ranks;
};

// Rejects a dtype that the device lacks.
DType choose_dtype(Precision asked, const Device::Traits& device, bool all_have_bfloat16);
AttentionKernel choose_attention(AttentionChoice choice, const Device::Traits& device, DType dtype);

// Rejects the option fp8 on a device or in a dtype that cannot have it.
void check_fp8(const DeviceSpec& device);

// A device with the memory that is free on it.
struct AvailableDevice {
  DeviceSpec spec;
  MemoryLimits free;
  std::string name;
};

// Returns null for an empty key.
const Card* card_of(std::string_view key);

// A device for planning without one at hand: a GPU unless the options' device is the CPU. Without a card it
// is taken to be recent, and only the user's limits count.
AvailableDevice imagined_device(const FrozenOptions& options, const Card* card, int ranks);

}  // namespace ringtune
