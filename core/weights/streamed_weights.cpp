#include "core/weights/streamed_weights.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/support/log.h"
#include "core/weights/weight_names.h"

namespace ringtune {
namespace {

constexpr int64_t kPageBytes = 4096;

}  // namespace

HostLayout::HostLayout(const Layers& layers, const WeightSource& source, const WeightFormat& format) {
  for (const Weight& weight : layers.weights) {
    if (!weight.is_only_looked_up || weight.trained != nullptr || table_ != nullptr) continue;
    table_ = &weight;
    table_dtype_ = held_dtype(weight, source, format);
  }

  std::string_view name;
  for (const Linear& linear : layers.linears) {
    const std::string_view own = block_of(linear.projections.front().module);
    if (linear.is_trained() || own.empty()) continue;
    if (std::exchange(name, own) != own) blocks_.push_back({blocks_.size()});
    Block& block = blocks_.back();
    block.layers.push_back({&linear, packed_storage_of(linear, source, format), block.bytes});
    block.bytes += block.layers.back().storage.bytes;
    block.resident_bytes += storage_of(linear, source, format).bytes;
  }

  // Multiples of the golden ratio fill a circle evenly, however many are taken.
  std::ranges::sort(blocks_, {}, [](const Block& block) {
    return std::fmod(static_cast<double>(block.index) * std::numbers::phi, 1);
  });
  for (int64_t next = bytes(0); Block& block : blocks_) block.start = std::exchange(next, next + block.bytes);
}

int64_t HostLayout::bytes(int64_t blocks) const {
  // One page more, so that there is always something to map.
  if (blocks == 0) return (table_bytes() / kPageBytes + 1) * kPageBytes;
  const Block& last = blocks_.at(blocks - 1);
  return last.start + last.bytes;
}

Tensor StreamedWeights::bytes_at(int64_t start, int64_t count) const {
  return at::from_blob(memory_.subspan(start, count).data(), {count}, at::kByte);
}

Tensor StreamedWeights::table() const {
  return bytes_at(0, layout_.table_bytes())
      .view(scalar_type_of(layout_.table_dtype()))
      .view(layout_.table()->shape);
}

void StreamedWeights::fill(const WeightSource& source, Device& device, int local_rank,
                           int local_ranks) const {
  if (layout_.table() != nullptr && local_rank == local_ranks - 1) {
    const Tensor values = device.empty(layout_.table()->shape, scalar_type_of(layout_.table_dtype()));
    source.read_into(*layout_.table(), values, device);
    device.start_copy(table(), values)->await_on_host();
  }
  log::Progress progress("Loading to the host", held_blocks_, "block");
  for (int64_t index = local_rank; index < held_blocks_; index += local_ranks) {
    progress.update(index);
    const HostLayout::Block& block = layout_.blocks().at(index);
    for (const HostLayout::Layer& layer : block.layers)
      layer.storage.pack(device, bytes_at(block.start + layer.start, layer.storage.bytes));
  }
}

void StreamedWeights::start(Device& device, int64_t blocks) {
  std::map<size_t, const HostLayout::Block*> in_order;
  for (const HostLayout::Block& block : std::span(layout_.blocks()).first(blocks))
    in_order[block.index] = &block;
  Tensors hosts;
  for (const auto& [index, block] : in_order) {
    const Tensor host = bytes_at(block->start, block->bytes);
    for (const HostLayout::Layer& layer : block->layers) places_[layer.linear] = {hosts.size(), &layer, host};
    hosts.push_back(host);
  }
  stream_ = std::make_unique<WeightStream>(device, std::move(hosts));
}

std::unique_ptr<DenseWeight> StreamedWeights::weight_of(const Linear& linear, Device& device,
                                                        const Tensor& buffer) const {
  const auto found = places_.find(&linear);
  if (found == places_.end()) return nullptr;
  const Place& place = found->second;
  const auto own_part = [&](const Tensor& block) {
    return block.narrow(0, place.layer->start, place.layer->storage.bytes);
  };
  StreamedWeight::Views views;
  for (size_t slot = 0; slot < views.size(); ++slot)
    views.at(slot) = place.layer->storage.view(device, own_part(place.host),
                                               own_part(stream_->place_of(place.block, slot)), buffer);
  return std::make_unique<StreamedWeight>(*stream_, place.block, std::move(views));
}

}  // namespace ringtune
