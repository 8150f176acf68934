#pragma once

#include <array>
#include <memory>

#include "core/layers/frozen_weight.h"

namespace ringtune {

// Brings blocks' weights from the host to two slots on the device. While one block computes, the next
// arrives.
class WeightStream {
 public:
  static constexpr size_t kSlots = 2;

  // Each block is bytes on the host, and they are in the model's order.
  WeightStream(Device& device, Tensors blocks);

  // Where a block lies while it is in this slot. The CPU reads the host's bytes themselves.
  Tensor place_of(size_t block, size_t slot) const;
  // Returns the slot in which work that is queued from now on finds the block, until another is asked for.
  size_t bring(size_t block);

 private:
  struct Slot {
    Tensor bytes;
    std::optional<size_t> block;
    std::unique_ptr<Transfer> arriving;
  };

  void fetch(size_t block, size_t slot);
  std::optional<size_t> predict_next(std::optional<size_t> previous, size_t block);

  Device& device_;
  Tensors blocks_;
  std::array<Slot, kSlots> slots_;
  size_t slot_in_use_ = 0;
  std::optional<size_t> block_in_use_;
  std::optional<size_t> after_last_;  // what followed the last block the time before
};

// A matrix of a streamed block.
class StreamedWeight final : public DenseWeight {
 public:
  using Views = std::array<std::unique_ptr<DenseWeight>, WeightStream::kSlots>;

  StreamedWeight(WeightStream& stream, size_t block, Views views)
      : stream_(stream), block_(block), views_(std::move(views)) {}

  Tensor matrix() const override { return views_.at(stream_.bring(block_))->matrix(); }

 private:
  WeightStream& stream_;
  size_t block_;
  Views views_;
};

}  // namespace ringtune
