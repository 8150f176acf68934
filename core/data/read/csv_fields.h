#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/data/read/records.h"

// Cuts the lines of a CSV or TSV file into fields.
namespace ringtune {

struct CsvDialect {
  char delimiter = ',';       // '\n' for a single column
  bool has_quoting = true;    // otherwise a quote is text like any other
  bool skips_spaces = false;  // after a delimiter
};

// Collects one row, which takes several lines when a quoted field holds newlines.
class FieldSplitter {
 public:
  enum class State { kComplete, kInsideQuotes, kTextAfterQuote, kTooManyFields };

  explicit FieldSplitter(CsvDialect dialect) : dialect_(dialect) {}

  // `line` has no line end. It starts a new row, unless the last one ended inside quotes.
  State add_line(std::string_view line);
  std::vector<std::string>& fields() { return fields_; }

 private:
  bool take_quoted(std::string_view& rest);

  CsvDialect dialect_;
  std::vector<std::string> fields_;
  bool inside_quotes_ = false;
};

}  // namespace ringtune
