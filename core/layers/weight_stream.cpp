#include "core/layers/weight_stream.h"

#include <algorithm>

namespace ringtune {

WeightStream::WeightStream(Device& device, Tensors blocks) : device_(device), blocks_(std::move(blocks)) {
  if (!device.traits().is_gpu || blocks_.empty()) return;
  const int64_t largest = std::ranges::max(blocks_, {}, &Tensor::numel).numel();
  for (Slot& slot : slots_) slot.bytes = device.empty({largest}, at::kByte);
}

Tensor WeightStream::place_of(size_t block, size_t slot) const {
  const Tensor& host = blocks_.at(block);
  return device_.traits().is_gpu ? slots_.at(slot).bytes.narrow(0, 0, host.numel()) : host;
}

// The copy starts after the work queued so far, so the slot's last block has been used by then.
void WeightStream::fetch(size_t block, size_t slot) {
  Slot& target = slots_.at(slot);
  if (target.block == block) return;
  target.arriving = device_.start_copy(place_of(block, slot), blocks_.at(block));
  target.block = block;
}

// Training goes up through the blocks and down again, and turns at each end to the block that it has just
// left. Inference starts again after the last, at the first block of the stack that it runs.
std::optional<size_t> WeightStream::predict_next(std::optional<size_t> previous, size_t block) {
  const size_t last = blocks_.size() - 1;
  if (previous == last) after_last_ = block;
  if (block == last) return after_last_;
  return previous == block + 1 && block > 0 ? block - 1 : block + 1;
}

size_t WeightStream::bring(size_t block) {
  if (!device_.traits().is_gpu || block == block_in_use_) return slot_in_use_;
  const Device::Range range(device_, "stream_weights");
  const size_t spare = slot_in_use_;
  const size_t slot = 1 - spare;
  fetch(block, slot);
  if (const std::unique_ptr<Transfer> arriving = std::move(slots_.at(slot).arriving))
    arriving->await_on_device();
  slot_in_use_ = slot;
  const std::optional<size_t> next = predict_next(std::exchange(block_in_use_, block), block);
  if (next && next != block) fetch(*next, spare);
  return slot;
}

}  // namespace ringtune
