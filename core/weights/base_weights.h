#pragma once

#include "core/weights/weight_source.h"

// The base model's weights, for the layers that a model has declared and a source has located.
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

// What load_base_weights leaves on the device, besides the parameters.
int64_t base_weight_bytes(const Layers& layers, const WeightSource& source, const WeightFormat& format);
// What load_base_weights takes on top of that while it runs.
int64_t loading_bytes(const Layers& layers, const WeightSource& source, const WeightFormat& format);

// Streams and quantises tensor by tensor, so the unquantised model is never whole in memory. Weights that
// are trained go to their parameters' masters, which must have been allocated.
void load_base_weights(Layers& layers, const WeightSource& source, const WeightFormat& format,
                       Device& device);

// Lets go of the linear layers' frozen matrices, and reads them again in `format`.
void compact_base_weights(Layers& layers, const WeightSource& source, const WeightFormat& format,
                          Device& device);

// A frozen projection's matrix as the model computes with it: in NF4's values, where that is its format.
void read_frozen_matrix(const Linear& linear, const Weight& matrix, const WeightSource& source,
                        const WeightFormat& format, const Tensor& destination, Device& device);

}  // namespace ringtune
