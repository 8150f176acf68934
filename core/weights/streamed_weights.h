#pragma once

#include <map>

#include "core/layers/weight_stream.h"
#include "core/weights/linear_storage.h"

// The frozen weights that stay on the host, in one copy for all ranks of a node.
namespace ringtune {

// What can stay there, and where each part lies. It follows from the model and its compact format, so all
// ranks agree.
class HostLayout {
 public:
  struct Layer {
    const Linear* linear;
    PackedStorage storage;
    int64_t start;  // in its block
  };
  struct Block {
    size_t index;  // in the model
    int64_t start = 0;
    int64_t bytes = 0;
    int64_t resident_bytes = 0;  // what it takes on a device that does not stream it
    std::vector<Layer> layers;
  };

  HostLayout(const Layers& layers, const WeightSource& source, const WeightFormat& format);

  // The embeddings, if they can stay. They lie first.
  const Weight* table() const { return table_; }
  DType table_dtype() const { return table_dtype_; }
  int64_t table_bytes() const { return table_ != nullptr ? table_->elements() * size_of(table_dtype_) : 0; }
  // A rank streams the first few. Any first few are spread over the model, so that fetches have the most
  // time.
  const std::vector<Block>& blocks() const { return blocks_; }
  // For the table and the first so many blocks.
  int64_t bytes(int64_t blocks) const;

 private:
  const Weight* table_ = nullptr;
  DType table_dtype_{};
  std::vector<Block> blocks_;
};

// One rank's use of its node's copy.
class StreamedWeights {
 public:
  // `memory` holds the table and `held_blocks` blocks, and must outlast this.
  StreamedWeights(HostLayout layout, std::span<std::byte> memory, int64_t held_blocks)
      : layout_(std::move(layout)), memory_(memory), held_blocks_(held_blocks) {}

  // Reads and quantises this rank's part of the node's copy.
  void fill(const WeightSource& source, Device& device, int local_rank, int local_ranks) const;
  // Once all ranks have filled theirs: streams the table and so many blocks. Without it, this rank streams
  // nothing.
  void start(Device& device, int64_t blocks);

  // Undefined for any weight but a table that is streamed.
  Tensor table_of(const Weight& weight) const {
    return stream_ && &weight == layout_.table() ? table() : Tensor();
  }
  // Null for a layer that is not streamed.
  std::unique_ptr<DenseWeight> weight_of(const Linear& linear, Device& device, const Tensor& buffer) const;

 private:
  struct Place {
    size_t block;  // in the stream
    const HostLayout::Layer* layer;
    Tensor host;
  };

  Tensor bytes_at(int64_t start, int64_t count) const;
  Tensor table() const;

  HostLayout layout_;
  std::span<std::byte> memory_;
  int64_t held_blocks_;
  std::unique_ptr<WeightStream> stream_;
  std::map<const Linear*, Place> places_;
};

}  // namespace ringtune
