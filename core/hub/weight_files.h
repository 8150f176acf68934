#pragma once

#include <memory>
#include <vector>

#include "core/hub/model_files.h"
#include "core/tensor_files/safetensors.h"
#include "core/tensor_files/tensor_file.h"

namespace ringtune {

// Fetches, opens and validates model.safetensors, or each shard that its index names; failing both,
// pytorch_model.bin or its shards. No tensor name occurs in two of the files.
std::vector<std::unique_ptr<TensorFile>> open_weight_files(const ModelFiles& model);

// Opens adapter_model.safetensors, or else adapter_model.bin.
std::unique_ptr<TensorFile> open_adapter_weights(const Path& folder);

}  // namespace ringtune
