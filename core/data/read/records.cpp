#include "core/data/read/records.h"

#include <algorithm>

#include "core/data/read/csv.h"
#include "core/data/read/data_faults.h"
#include "core/data/read/json_array.h"
#include "core/data/read/jsonl.h"
#include "core/data/read/parquet.h"
#include "core/data/read/partitions.h"
#include "core/data/read/plain_text.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

std::unique_ptr<RecordReader> open_format(const EncodedFile& file, Format format,
                                          const WantedColumns& wanted) {
  if (format == Format::kJsonLines) return open_jsonl(file);
  if (format == Format::kJsonArray) return open_json_array(file);
  if (format == Format::kParquet || format == Format::kArrowStream)
    return open_parquet(file.path, format == Format::kArrowStream);
  return format == Format::kTable ? open_csv(file, find_csv_layout(file, wanted)) : open_text_lines(file);
}

// Faulty rows are passed over, so that they are reported later with all the others.
std::vector<std::string> columns_of_first_row(const Path& path, RecordReader& reader) {
  std::string first_fault;
  Record record;
  for (int64_t row = 0; row < DataFaults::kMostCounted && reader.next(record); ++row) {
    if (record.fault.empty()) return record.columns();
    if (row == 0) first_fault = record.place_in(path) + ": " + record.fault;
  }
  if (!first_fault.empty()) reject("{}", first_fault);
  return {};
}

}  // namespace

bool Cell::is_empty() const {
  const std::string_view content = trimmed(text);
  return kind == Kind::kNull || content.empty() || content == "[]" || content == "{}";
}

const Cell* Record::find(std::string_view column) const {
  auto found = std::ranges::find(cells, column, &Cell::column);
  if (found == cells.end()) {
    found = std::ranges::find_if(cells, [&](const Cell& cell) {
      return cell.column.size() == column.size() && ascii_lower(cell.column) == ascii_lower(column);
    });
  }
  return found == cells.end() ? nullptr : &*found;
}

std::vector<std::string> Record::columns() const {
  std::vector<std::string> names;
  names.reserve(cells.size());
  for (const Cell& cell : cells) names.push_back(cell.column);
  return names;
}

std::string Record::place_in(const Path& path) const {
  return fmt::format("{}:{}{}", path.native(), line, ordinal > 0 ? fmt::format(" (row {})", ordinal) : "");
}

std::unique_ptr<RecordReader> open_records(const EncodedFile& file, const WantedColumns& wanted) {
  return with_partition_columns(open_format(file, format_of(file, wanted), wanted), file.path);
}

std::vector<std::string> first_columns(const EncodedFile& file, const WantedColumns& wanted) {
  const Format format = format_of(file, wanted);
  std::vector<std::string> columns{"text"};
  if (format == Format::kTable) {
    columns = find_csv_layout(file, wanted).columns;
  } else if (format != Format::kPlainText) {
    columns = columns_of_first_row(file.path, *open_format(file, format, wanted));
  }
  if (columns.empty() || format == Format::kPlainText) return columns;
  for (const Cell& cell : partition_cells(file.path)) columns.push_back(cell.column);
  return columns;
}

}  // namespace ringtune
