#include "launcher/job/device_spec.h"

#include <algorithm>

#include "core/memory/memory_use.h"
#include "core/options/device_options.h"
#include "core/options/memory_options.h"
#include "core/options/slurm_options.h"
#include "core/support/error.h"
#include "core/support/units.h"
#include "launcher/job/device_rates.h"

namespace ringtune {
namespace {

constexpr int kHopper = 90;
constexpr int64_t kAmple = INT64_MAX / 4;

// What LibTorch gives the cuBLAS handles of the forward and the backward thread.
int64_t workspace_bytes(int capability) { return capability >= kHopper ? 66 * kMiB : 73 * kMiB / 4; }

}  // namespace

DType choose_dtype(Precision asked, const Device::Traits& device, bool all_have_bfloat16) {
  if (asked == Precision::kAuto) {
    if (!device.is_gpu) return DType::kFloat32;
    return all_have_bfloat16 ? DType::kBfloat16 : DType::kFloat16;
  }
  if (asked == Precision::kBfloat16 && !device.has_bfloat16) {
    reject(
        "bfloat16 was asked for, but {} is older than sm_80 and lacks it. Use --fp16, or leave the choice to "
        "ringtune.",
        device.name);
  }
  if (asked == Precision::kFloat32) return DType::kFloat32;
  return asked == Precision::kBfloat16 ? DType::kBfloat16 : DType::kFloat16;
}

AttentionKernel choose_attention(AttentionChoice choice, const Device::Traits& device, DType dtype) {
  if (!device.is_gpu) return dtype == DType::kFloat32 ? AttentionKernel::kBlocks : AttentionKernel::kCpu;
  const bool can_flash = device.has_flash_attention && dtype != DType::kFloat32;
  if (choice == AttentionChoice::kFlash && !can_flash) {
    reject(
        "attn_implementation: flash attention needs sm_80 and a 16-bit dtype, and this is {} in {}. Leave "
        "the option out.",
        device.name, name_of(dtype));
  }
  return can_flash && choice != AttentionChoice::kEfficient ? AttentionKernel::kFlash
                                                            : AttentionKernel::kEfficient;
}

void check_fp8(const DeviceSpec& device) {
  if (!device.has_fp8) {
    reject(
        "fp8 needs a GPU of sm_89 or newer, such as an L4, an RTX 4090 or an H100, and this one is older. "
        "Leave the option out.");
  }
  if (device.on_gpu && device.dtype != DType::kBfloat16)
    reject("fp8 on a GPU needs bfloat16 for all else, and the dtype is {}. Use --bf16, or leave fp8 out.",
           name_of(device.dtype));
}

const Card* card_of(std::string_view key) {
  return key.empty() ? nullptr : std::ranges::find(kCards, key, &Card::key);
}

AvailableDevice imagined_device(const FrozenOptions& options, const Card* card, int ranks) {
  const bool on_gpu = options.device().device != DeviceChoice::kCpu;
  if (card != nullptr && !on_gpu) reject("gpu contradicts device cpu. Keep one of the two.");
  const int capability = card != nullptr ? card->capability : kHopper;
  std::string name =
      on_gpu ? "a GPU of " + format_bytes(options.memory().memory_limit.value_or(0)) : "the CPU";
  if (card != nullptr) name = fmt::format("the {}", card->name);

  const Device::Traits traits{
      name, at::kCPU, on_gpu, capability >= kAmpere, capability >= kAmpere, capability >= kAda};
  const DType dtype = choose_dtype(options.device().dtype, traits, traits.has_bfloat16);
  const DeviceSpec spec{.on_gpu = on_gpu,
                        .dtype = dtype,
                        .attention = choose_attention(options.device().attn_implementation, traits, dtype),
                        .ranks = ranks,
                        .threads = 1,
                        .held_bytes = on_gpu ? workspace_bytes(capability) : 0,
                        .has_fp8 = traits.has_fp8,
                        .rates = card != nullptr ? std::optional(rates_of(*card, dtype)) : std::nullopt,
                        .node_ranks = std::max(1, ranks / static_cast<int>(options.slurm().nodes))};
  MemoryLimits free{kAmple, kAmple};
  if (card != nullptr)
    free.device = card->mebibytes * kMiB - fixed_overhead({.on_gpu = true, .ranks = ranks}) - spec.held_bytes;
  return {spec, free, name};
}

}  // namespace ringtune
