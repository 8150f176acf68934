#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/data/read/format.h"
#include "core/support/units.h"

// A data file as rows of named cells, whatever its format.
namespace ringtune {

inline constexpr int64_t kMaxRowBytes = 64 * kMiB;
inline constexpr size_t kMaxColumns = 10'000;
// Ctrl-Z ends files that DOS tools have copied.
inline constexpr std::string_view kBlanks = " \t\n\f\x1A";

struct Cell {
  // A field of a CSV or TSV file is text that may also spell a number.
  enum class Kind { kText, kField, kNull, kNumber, kBoolean, kList, kObject };

  std::string column;
  Kind kind = Kind::kNull;
  std::string text;  // JSON, unless it is a text or a field

  bool is_text() const { return kind == Kind::kText || kind == Kind::kField; }
  // Whether the cell is null, blank, or an empty list or object, which is what tables fill a gap with.
  bool is_empty() const;
};

struct Record {
  int64_t line = 0;
  std::vector<Cell> cells;
  int64_t ordinal = 0;     // among the file's rows, from 1; only where the line does not tell the row
  std::string fault;       // when the row cannot be read, though those after it can
  bool is_padded = false;  // its objects have the keys of all rows, with null for those that they lacked

  std::vector<std::string> columns() const;
  // The exact name wins over one in another letter case. Null when there is none.
  const Cell* find(std::string_view column) const;
  // "file:line"
  std::string place_in(const Path& path) const;
};

struct LineWarning {
  int64_t line = 0;
  std::string text;
};

class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Reads the next row. Returns false at the end.
  virtual bool next(Record& record) = 0;
  virtual int64_t bytes_read() const = 0;
  // False when the first line was taken for a row, though it might name the columns.
  virtual bool has_names() const { return true; }
  // What the numbers in a column stand for, if the file says so.
  virtual std::vector<std::string> class_names(const std::string& /*column*/) const { return {}; }

  // These two are complete only after the last row has been read.
  virtual std::string format() const = 0;
  virtual std::vector<LineWarning> warnings() const { return {}; }
};

// Picks the reader from the file's name and content, and rejects the formats that have none.
std::unique_ptr<RecordReader> open_records(const EncodedFile& file, const WantedColumns& wanted);
// The columns of the first row, without reading the others. None when the file is empty.
std::vector<std::string> first_columns(const EncodedFile& file, const WantedColumns& wanted);

}  // namespace ringtune
