#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/support/folder_writer.h"

// GGUF, version 3: the container of llama.cpp's models.
namespace ringtune {

// An int64_t is stored in 32 bits without a sign, and a double as a float.
using GgufValue = std::variant<bool, int64_t, double, std::string, std::vector<bool>, std::vector<int32_t>,
                               std::vector<float>, std::vector<std::string>>;
using GgufKeys = std::map<std::string, GgufValue>;

struct GgufTensor {
  enum class Type : uint32_t { kFloat32 = 0, kFloat16 = 1, kBfloat16 = 30 };

  std::string name;
  std::vector<int64_t> shape;  // as in PyTorch; the file has it backwards
  Type type = Type::kFloat32;

  int64_t bytes() const;
};

// Asks for each tensor's bytes once, in order.
void write_gguf(const FolderWriter::Write& write, const GgufKeys& keys, std::span<const GgufTensor> tensors,
                const std::function<std::string_view(size_t)>& bytes_of);

}  // namespace ringtune
