#pragma once

#include <functional>

#include "core/layers/parameters.h"

namespace ringtune {

// AdamW's state for one range of the parameters: in float32 or in 8 bits, on the device or in host memory.
class AdamState {
 public:
  struct Array {
    const char* name;
    at::ScalarType type;
    int64_t values_per_entry;  // a block, for scales
    Tensor entries;

    // Fresh 8-bit moments are zero only through their scales. This entry is zero under any scale.
    int zero() const { return name == std::string_view("exp_avg_codes") ? kSignedZeroCode : 0; }
  };

  AdamState(Device& device, int64_t count, bool in_8_bits, bool offloaded);

  static int64_t bytes(int64_t count, bool in_8_bits);
  // What offloaded state takes on the device.
  static int64_t staging_bytes(int64_t count, bool in_8_bits);

  bool in_8_bits() const { return arrays_.size() > 2; }
  bool is_offloaded() const { return !staging_[0].empty(); }
  // Both moments, and in 8 bits then their scales.
  const std::vector<Array>& arrays() const { return arrays_; }

  // Calls `update` for one range of the values after another, with that part of each array on the device.
  // Allocates nothing.
  void stream(const std::function<void(int64_t first, int64_t count, const Tensors&)>& update) const;

 private:
  Tensors chunk_of(int64_t first, bool staged) const;

  Device& device_;
  int64_t count_;
  std::vector<Array> arrays_;
  std::array<Tensors, 2> staging_;  // one is updated while the other is copied
};

}  // namespace ringtune
