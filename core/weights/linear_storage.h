#pragma once

#include "core/weights/weight_source.h"

// The forms in which a frozen linear layer's matrix can be held.
namespace ringtune {

enum class WeightStorage {
  kCompact,   // in 4 bits or in the file's dtype, and expanded for each product
  kExpanded,  // as the products take them: in the compute dtype, or in FP8
  kInFiles,   // only in the model's files: the blocks' matrices are read again for each product
};

struct WeightFormat {
  DType compute;
  bool nf4;  // a checkpoint that is in 4 bits already keeps its own format
  bool double_quantised;
  WeightStorage storage;
  bool fp8 = false;         // the blocks' frozen products
  bool joins_lora = false;  // an expanded matrix gets room for LoRA's B, which pays on a GPU
};

// What a layer takes on the device, and how it gets there. `buffer` is the one that all weights expand into.
template <class Kind>
struct Storage {
  int64_t bytes;
  std::function<std::unique_ptr<Kind>(Device& device, const Tensor& buffer)> load;
};

Storage<FrozenWeight> storage_of(const Linear& linear, const WeightSource& source,
                                 const WeightFormat& format);

// A compact layer as one run of bytes, which can be moved between the host and the device.
struct PackedStorage {
  int64_t bytes;
  // Reads and quantises the layer into bytes on the host.
  std::function<void(Device& device, const Tensor& host)> pack;
  // The layer whose packed bytes are at `host`, for when a copy of them lies at `place`.
  std::function<std::unique_ptr<DenseWeight>(Device& device, const Tensor& host, const Tensor& place,
                                             const Tensor& buffer)>
      view;
};

PackedStorage packed_storage_of(const Linear& linear, const WeightSource& source, const WeightFormat& format);

// The weight itself, or where the format asks for FP8, one that quantises it for each product.
std::unique_ptr<FrozenWeight> in_products_format(std::unique_ptr<DenseWeight> weight, const Linear& linear,
                                                 const WeightFormat& format);

// A matrix that is widened into `buffer` for each product, if it is narrower.
std::unique_ptr<DenseWeight> dense(const Tensor& matrix, const Tensor& buffer);

// A weight takes the compute dtype unless that would make it larger. Vectors always do.
DType held_dtype(const Weight& weight, const WeightSource& source, const WeightFormat& format);

// A frozen projection's matrix as the model computes with it: in NF4's values, where that is its format.
void read_frozen_matrix(const Linear& linear, const Weight& matrix, const WeightSource& source,
                        const WeightFormat& format, const Tensor& destination, Device& device);

}  // namespace ringtune
