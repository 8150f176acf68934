#include "core/tensor_files/gguf_writer.h"

#include <array>
#include <numeric>
#include <ranges>
#include <stdexcept>

namespace ringtune {
namespace {

constexpr uint32_t kVersion = 3;
constexpr size_t kAlignment = 32;
constexpr uint32_t kArrayCode = 9;

// The format's number for each of GgufValue's alternatives, and for an array that of its elements.
constexpr std::array<uint32_t, std::variant_size_v<GgufValue>> kCodes{7, 4, 6, 8, 7, 5, 6, 8};

struct Header {
  template <class Number>
  void add(Number number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  }
  void add(const std::string& text) {
    add<uint64_t>(text.size());
    bytes += text;
  }

  template <class Element>
  void add_value(uint32_t code, const std::vector<Element>& list) {
    add(kArrayCode);
    add(code);
    add<uint64_t>(list.size());
    for (const Element& element : list) add(element);
  }
  void add_value(uint32_t code, const auto& value) {
    add(code);
    add(value);
  }
  void add_value(uint32_t code, int64_t value) { add_value(code, static_cast<uint32_t>(value)); }
  void add_value(uint32_t code, double value) { add_value(code, static_cast<float>(value)); }

  std::string bytes;
};

std::string padding_after(size_t bytes) { return std::string(-bytes % kAlignment, '\0'); }

}  // namespace

int64_t GgufTensor::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{type == Type::kFloat32 ? 4 : 2},
                         std::multiplies());
}

void write_gguf(const FolderWriter::Write& write, const GgufKeys& keys, std::span<const GgufTensor> tensors,
                const std::function<std::string_view(size_t)>& bytes_of) {
  Header header{"GGUF"};
  header.add(kVersion);
  header.add<uint64_t>(tensors.size());
  header.add<uint64_t>(keys.size());
  for (const auto& [name, value] : keys) {
    header.add(name);
    std::visit([&, code = kCodes.at(value.index())](const auto& held) { header.add_value(code, held); },
               value);
  }
  for (uint64_t offset = 0; const GgufTensor& tensor : tensors) {
    header.add(tensor.name);
    header.add(static_cast<uint32_t>(tensor.shape.size()));
    for (const int64_t size : std::views::reverse(tensor.shape)) header.add(size);
    header.add(tensor.type);
    header.add(offset);
    offset += tensor.bytes() + padding_after(tensor.bytes()).size();
  }
  write(header.bytes + padding_after(header.bytes.size()));
  for (size_t index = 0; index < tensors.size(); ++index) {
    const std::string_view bytes = bytes_of(index);
    if (std::ssize(bytes) != tensors[index].bytes())
      throw std::logic_error(tensors[index].name + " has another size than was announced");
    write(bytes);
    write(padding_after(bytes.size()));
  }
}

}  // namespace ringtune
