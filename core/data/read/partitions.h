#pragma once

#include <memory>
#include <vector>

#include "core/data/read/records.h"

// Spark's partitionBy takes columns out of the files, and names folders after them: label=spam/part-0.csv.
namespace ringtune {

bool is_partition_folder(const Path& folder);
// The values that the folders directly above a file give to all of its rows.
std::vector<Cell> partition_cells(const Path& file);
// Wraps a reader, and adds the folders' values to each row that has no such column.
std::unique_ptr<RecordReader> with_partition_columns(std::unique_ptr<RecordReader> reader, const Path& file);

}  // namespace ringtune
