#pragma once

#include <map>
#include <string>

#include "core/support/files.h"
#include "core/tensor_files/byte_reader.h"

namespace ringtune {

// Where each member of a zip or zip64 archive lies; all lie inside the file. Compressed members are
// refused, since torch.save writes none. Checksums are not read, since it may leave them out.
std::map<std::string, Extent> list_zip_members(const File& file);

}  // namespace ringtune
