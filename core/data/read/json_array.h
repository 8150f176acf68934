#pragma once

#include <memory>

#include "core/data/read/records.h"

namespace ringtune {

// The objects of a JSON array, with one in memory at a time. Also objects of several lines that merely follow
// one another.
std::unique_ptr<RecordReader> open_json_array(const EncodedFile& file);

}  // namespace ringtune
