#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "core/support/folder_writer.h"
#include "core/tensor_files/safetensors.h"

namespace ringtune {

inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";

// Whether write_model_weights might write a file of this name.
bool is_model_weights_file(std::string name);

// Writes model.safetensors, or numbered shards with their index as transformers does. Asks for one tensor at
// a time, by its index in `tensors`; the span need only last until the next call. The calls come in the
// order of `tensors`, except that within a shard wider dtypes come first.
void write_model_weights(FolderWriter& writer, std::span<const PlannedTensor> tensors,
                         int64_t max_shard_bytes,
                         const std::function<std::span<const std::byte>(size_t)>& bytes_of);

}  // namespace ringtune
