#pragma once

#include <memory>

#include "core/data/read/records.h"

namespace ringtune {

// Loads the Parquet module, and rejects the file when there is none. A record's line is its row, from 1.
std::unique_ptr<RecordReader> open_parquet(const Path& path, bool is_arrow_stream);

}  // namespace ringtune
