#pragma once

#include <algorithm>
#include <vector>

#include "core/data/read/records.h"
#include "core/support/json.h"
#include "core/tensor_files/tensor_file.h"
#include "core/text/utf8.h"
#include "tests/fuzz/fuzzing.h"

// Uses all that a parser has accepted, and checks what it promises.
namespace ringtune {

inline void read_all(const TensorFile& file) {
  for (const auto& [name, tensor] : file.tensors()) {
    require(bytes_of_shape(tensor.shape, bits_per_element(tensor.dtype).value_or(0)) == tensor.bytes);
    std::vector<std::byte> start(std::min<int64_t>(tensor.bytes, 4096));
    file.read(tensor, start, 0);
  }
}

inline void read_all(RecordReader& reader) {
  for (Record record; reader.next(record);) {
    if (!record.fault.empty()) continue;
    for (const Cell& cell : record.cells) {
      require(text::is_utf8(cell.column));
      require(cell.is_text() ? text::is_utf8(cell.text) : Json::accept(cell.text));
    }
  }
  require(!reader.format().empty());
  reader.warnings();
}

}  // namespace ringtune
