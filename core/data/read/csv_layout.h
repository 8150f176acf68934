#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/data/read/csv_fields.h"
#include "core/data/read/records.h"

namespace ringtune {

// What the first lines of a CSV or TSV file show.
struct CsvLayout {
  CsvDialect dialect;
  bool has_header = true;
  std::vector<std::string> columns;  // one that has no name is called by its position
  size_t least_fields = 0;           // that a row needs: unnamed columns at the end may be left out
  int64_t first_line = 1;            // of the header, or else of the first row
  int64_t title_lines = 0;           // before that line, and not blank
};

// An empty file has no columns.
CsvLayout find_csv_layout(const EncodedFile& file, const WantedColumns& wanted);

}  // namespace ringtune
