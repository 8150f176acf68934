#pragma once

#include <memory>

#include "core/data/read/csv_layout.h"

namespace ringtune {

// CSV and TSV. Every field is text. Whether quotes enclose fields is decided on the whole file.
std::unique_ptr<RecordReader> open_csv(const EncodedFile& file, CsvLayout layout);

}  // namespace ringtune
