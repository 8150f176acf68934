#include "core/tensor_files/byte_reader.h"

#include "core/support/error.h"

namespace ringtune {

void reject_torch_file(const Path& path, std::string_view cause) {
  reject("{} is not a valid PyTorch file: {}. Download or copy it again.", path.string(), cause);
}

void reject_torch_content(const Path& path, std::string_view cause) {
  reject(
      "{}: {}. ringtune reads only a dict of plain tensors from a PyTorch file, and runs nothing in it. If "
      "you trust the file, load it in Python and save the model with save_pretrained, or its state dict with "
      "safetensors.torch.save_file.",
      path.string(), cause);
}

std::string_view ByteReader::take(uint64_t count) {
  if (count > rest_.size()) reject_torch_file(path_, cause_at_end_);
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

std::string_view ByteReader::line() {
  const std::string_view text = take(rest_.find('\n'));
  take(1);
  return text;
}

uint64_t ByteReader::number(size_t width) {
  const std::string_view bytes = take(width);
  uint64_t value = 0;
  for (size_t i = 0; i < width; ++i) value |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  return value;
}

}  // namespace ringtune
