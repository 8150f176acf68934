#pragma once

#include <memory>

#include "core/data/read/records.h"

namespace ringtune {

// JSON Lines: an object on each line that is not blank. Python's NaN and Infinity count as null.
std::unique_ptr<RecordReader> open_jsonl(const EncodedFile& file);

}  // namespace ringtune
