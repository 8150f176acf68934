#include "core/tensor_files/tensor_file.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/support/error.h"

namespace ringtune {
namespace {

static_assert(std::endian::native == std::endian::little,
              "lengths and tensors are copied as they are stored");

// Reads the whole stretch of the file that the elements lie in: a read for each would take far longer.
void gather(const File& file, const StoredTensor& tensor, std::span<std::byte> into, int64_t skip) {
  const int64_t width = bits_per_element(tensor.dtype).value_or(8) / 8;
  const int64_t rank = std::ssize(tensor.shape);
  std::vector<int64_t> index(rank);
  int64_t element = 0;
  int64_t last_element = 0;
  for (int64_t axis = rank - 1, rest = skip / width; axis >= 0; --axis) {
    index[axis] = rest % tensor.shape[axis];
    rest /= tensor.shape[axis];
    element += index[axis] * tensor.strides[axis];
    last_element += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  const std::string stretch = read_bytes(file, tensor.offset, (last_element + 1) * width);

  for (int64_t first_byte = skip % width; !into.empty(); first_byte = 0) {
    const int64_t count = std::min(width - first_byte, std::ssize(into));
    std::memcpy(into.data(), &stretch[element * width + first_byte], count);
    into = into.subspan(count);
    for (int64_t axis = rank - 1; axis >= 0; --axis) {
      if (++index[axis] < tensor.shape[axis]) {
        element += tensor.strides[axis];
        break;
      }
      element -= (tensor.shape[axis] - 1) * tensor.strides[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

std::optional<int64_t> bits_per_element(std::string_view dtype) {
  static const std::map<std::string_view, int64_t> widths = {
      {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
      {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"I16", 16},
      {"U16", 16},    {"F16", 16},    {"BF16", 16},   {"I32", 32},        {"U32", 32},        {"F32", 32},
      {"C64", 64},    {"F64", 64},    {"I64", 64},    {"U64", 64}};
  const auto found = widths.find(dtype);
  if (found == widths.end()) return std::nullopt;
  return found->second;
}

std::optional<int64_t> bytes_of_shape(const std::vector<int64_t>& shape, int64_t element_bits) {
  // Zeros are set aside, so that no product that a reader takes of an empty tensor's shape overflows.
  int64_t bits = element_bits;
  bool empty = false;
  for (const int64_t length : shape) {
    empty = empty || length == 0;
    if (length < 0 || __builtin_mul_overflow(bits, std::max<int64_t>(length, 1), &bits)) return std::nullopt;
  }
  if (empty) return 0;
  if (bits % 8 != 0) return std::nullopt;
  return bits / 8;
}

TensorFile::TensorFile(const Path& path, Locator locate) : file_(path, O_RDONLY), tensors_(locate(file_)) {}

void TensorFile::read(const StoredTensor& tensor, std::span<std::byte> into, int64_t skip) const {
  if (skip < 0 || std::ssize(into) > tensor.bytes - skip) {
    fail("{}: cannot read {} bytes from byte {} of a tensor that has {}.", path().string(), into.size(), skip,
         tensor.bytes);
  }
  if (tensor.strides.empty()) {
    file_.read_at(tensor.offset + skip, into);
  } else {
    gather(file_, tensor, into, skip);
  }
}

std::string read_bytes(const File& file, int64_t offset, int64_t count) {
  std::string bytes(count, '\0');
  file.read_at(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace ringtune
