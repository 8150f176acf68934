#include "core/tensor_files/safetensors.h"

#include <algorithm>
#include <cstring>

#include "core/support/error.h"
#include "core/tensor_files/safetensors_header.h"

namespace ringtune {
namespace {

constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kLongestHeader = 100'000'000;

// Names what a file with an impossible header length really is.
[[noreturn]] void reject_foreign_file(const Path& path, std::string_view start) {
  reject_lfs_pointer(path, start);
  if (start.starts_with("PK\x03\x04") || start.starts_with("GGUF")) {
    reject(
        "{} is a {} file, whatever its name says. Load it with transformers and call save_pretrained to "
        "convert it.",
        path.string(), start.starts_with("GGUF") ? "GGUF" : "PyTorch");
  }
  reject_safetensors(path, start.starts_with('<') ? "it is a web page" : "its header's length is impossible");
}

std::map<std::string, StoredTensor> read_header(const File& file) {
  const int64_t size = file.size();
  if (size < kLengthBytes) reject_safetensors(file.path(), size == 0 ? "it is empty" : "it is cut off");
  const std::string start = read_bytes(file, 0, std::min<int64_t>(size, 32));
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kLongestHeader) reject_foreign_file(file.path(), start);

  const int64_t data_start = kLengthBytes + static_cast<int64_t>(length);
  if (data_start > size) reject_safetensors(file.path(), "it is cut off inside its header");
  return parse_safetensors_header(file.path(), read_bytes(file, kLengthBytes, data_start - kLengthBytes),
                                  data_start, size);
}

}  // namespace

SafetensorsFile::SafetensorsFile(const Path& path) : TensorFile(path, read_header) {}

void stream_safetensors(const Path& path, std::span<const PlannedTensor> tensors,
                        const std::function<std::span<const std::byte>(size_t)>& bytes_of,
                        const std::function<void(std::string_view)>& write) {
  // The format allows no padding, so only putting the widest first keeps every tensor aligned.
  std::vector<const PlannedTensor*> order;
  for (const PlannedTensor& tensor : tensors) order.push_back(&tensor);
  std::ranges::sort(order, {}, [](const PlannedTensor* tensor) {
    return std::pair(-bits_per_element(tensor->dtype).value_or(0), tensor);
  });

  const std::string header = format_safetensors_header(path, order);
  const uint64_t length = header.size();
  write({reinterpret_cast<const char*>(&length), kLengthBytes});
  write(header);
  for (const PlannedTensor* tensor : order) {
    const std::span<const std::byte> bytes = bytes_of(tensor - tensors.data());
    if (std::ssize(bytes) != planned_bytes(path, *tensor)) {
      fail("cannot write {}: the {} bytes of \"{}\" do not match its shape and its dtype {}.", path.string(),
           bytes.size(), tensor->name, tensor->dtype);
    }
    write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
}

void stream_safetensors(const Path& path, std::span<const TensorToStore> tensors,
                        const std::function<void(std::string_view)>& write) {
  // The tensors are sorted by name, so that the file does not depend on the caller's order.
  std::vector<TensorToStore> sorted(tensors.begin(), tensors.end());
  std::ranges::sort(sorted, {}, &TensorToStore::name);
  std::vector<PlannedTensor> plan;
  plan.reserve(sorted.size());
  for (const TensorToStore& tensor : sorted) plan.push_back({tensor.name, tensor.dtype, tensor.shape});

  stream_safetensors(path, plan, [&](size_t index) { return sorted[index].bytes; }, write);
}

}  // namespace ringtune
