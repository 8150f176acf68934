#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/support/files.h"

namespace ringtune {

struct StoredTensor {
  std::string dtype;  // as safetensors spells it: F32, BF16, ...
  std::vector<int64_t> shape;
  int64_t offset = 0;  // from the start of the file
  int64_t bytes = 0;
  std::vector<int64_t> strides{};  // in elements; empty when the file has them in row-major order
};

// Returns nothing for a dtype that safetensors does not define.
std::optional<int64_t> bits_per_element(std::string_view dtype);
// Returns nothing when the size overflows or is not a whole number of bytes.
std::optional<int64_t> bytes_of_shape(const std::vector<int64_t>& shape, int64_t element_bits);

// A file of named tensors. Opening one validates all that describes them, and reads none.
class TensorFile {
 public:
  virtual ~TensorFile() = default;
  TensorFile(const TensorFile&) = delete;
  TensorFile& operator=(const TensorFile&) = delete;

  const Path& path() const { return file_.path(); }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  // Copies the tensor's bytes, in row-major order, from `skip` on: as many as `into` holds.
  void read(const StoredTensor& tensor, std::span<std::byte> into, int64_t skip) const;

 protected:
  // Formats differ only in how they say where their tensors lie.
  using Locator = std::map<std::string, StoredTensor> (*)(const File&);
  TensorFile(const Path& path, Locator locate);

 private:
  // Read with pread: a mapping would turn a network file system's hiccup into SIGBUS.
  File file_;
  std::map<std::string, StoredTensor> tensors_;
};

// Reads a range of the file, for the readers of each format.
std::string read_bytes(const File& file, int64_t offset, int64_t count);

}  // namespace ringtune
