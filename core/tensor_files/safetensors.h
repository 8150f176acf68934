#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor_files/tensor_file.h"

namespace ringtune {

// Opening validates the whole header against the file's size, and reads no tensor.
class SafetensorsFile final : public TensorFile {
 public:
  explicit SafetensorsFile(const Path& path);
};

struct PlannedTensor {
  std::string name;
  std::string dtype;  // as safetensors spells it
  std::vector<int64_t> shape;
};

// Hands a file's bytes to `write`. Asks for one tensor at a time, by its index in `tensors`: wider dtypes
// first, and otherwise in order. `path` is for messages.
void stream_safetensors(const Path& path, std::span<const PlannedTensor> tensors,
                        const std::function<std::span<const std::byte>(size_t)>& bytes_of,
                        const std::function<void(std::string_view)>& write);

struct TensorToStore {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

// This overload is for tensors that are already in memory. It writes them in the order of their names.
void stream_safetensors(const Path& path, std::span<const TensorToStore> tensors,
                        const std::function<void(std::string_view)>& write);

}  // namespace ringtune
