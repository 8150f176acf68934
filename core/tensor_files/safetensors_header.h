#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "core/tensor_files/safetensors.h"

// The JSON that follows a safetensors file's first eight bytes and describes its tensors.
namespace ringtune {

// Checks that the tensors cover the file from `data_start` to its end exactly.
std::map<std::string, StoredTensor> parse_safetensors_header(const Path& path, std::string_view text,
                                                             int64_t data_start, int64_t file_size);

// The size of a tensor that is to be written to `path`.
int64_t planned_bytes(const Path& path, const PlannedTensor& tensor);

// Formats the header for tensors that lie end to end in the order given, padded so that the data starts
// aligned.
std::string format_safetensors_header(const Path& path, std::span<const PlannedTensor* const> tensors);

[[noreturn]] void reject_safetensors(const Path& path, std::string_view cause);

}  // namespace ringtune
