#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "core/tensor_files/byte_reader.h"
#include "core/tensor_files/pickle.h"
#include "core/tensor_files/tensor_file.h"

// What the values of torch.save's pickle mean. A tensor is a view of a storage, whose bytes lie elsewhere
// in the file.
namespace ringtune {

// The allow-list: what the pickle of a state dict may refer to.
bool is_state_dict_global(std::string_view name);

struct StorageSize {
  int64_t elements = 0;
  int64_t bytes = 0;
};

// What the pickle says of each storage, by key.
std::map<std::string, StorageSize> storage_sizes(const Path& path, const Pickle& pickle);

// Checks that each tensor lies inside its storage. `storages` has every key of storage_sizes.
std::map<std::string, StoredTensor> locate_tensors(const File& file, const Pickle& pickle,
                                                   const std::map<std::string, Extent>& storages);

}  // namespace ringtune
