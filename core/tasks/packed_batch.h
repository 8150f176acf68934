#pragma once

#include <optional>
#include <span>

#include "core/layers/pass.h"
#include "core/tasks/example.h"

namespace ringtune {

// What the model should give, on the device. Each tensor has an entry for each target.
struct Targets {
  Tensor positions;  // int64, in the last stream
  Tensor labels;     // int64
  Tensor values;     // float32, a row each; undefined unless the targets are numbers

  int64_t count() const { return positions.defined() ? positions.size(0) : 0; }

  Targets chunk(int64_t first, int64_t most) const {
    const auto part = [&](const Tensor& all) {
      return all.defined() ? all.slice(0, first, first + most) : all;
    };
    return {part(positions), part(labels), part(values)};
  }
};

// A micro-batch on the device.
struct PackedBatch {
  std::vector<PackedSequences> streams;
  Targets targets;
  std::vector<const Example*> examples;
};

// Lays the examples end to end and sends them to the device in one copy. A token's dropout key depends on
// `step_key`, its row and its position, and not on what it is packed with. Without a key, nothing is dropped.
PackedBatch pack(Device& device, std::span<const Example* const> examples, std::optional<uint64_t> step_key);

}  // namespace ringtune
