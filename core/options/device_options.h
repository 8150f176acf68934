#pragma once

#include <cstdint>
#include <optional>

namespace ringtune {

enum class DeviceChoice { kAuto, kCuda, kCpu };
enum class Precision { kAuto, kFloat32, kBfloat16, kFloat16 };
enum class AttentionChoice { kAuto, kFlash, kEfficient };

struct DeviceOptions {
  DeviceChoice device = DeviceChoice::kAuto;
  std::optional<int64_t> nproc;
  Precision dtype = Precision::kAuto;  // the compute dtype; bf16 and fp16 set it too
  AttentionChoice attn_implementation = AttentionChoice::kAuto;
};

}  // namespace ringtune
