#include "core/data/read/csv.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <span>

#include "core/data/read/totals.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using State = FieldSplitter::State;

struct Occurrences {
  int64_t first_line = 0;
  int64_t count = 0;

  void add(int64_t line) {
    if (count++ == 0) first_line = line;
  }
};

// The rows below the header, read in one dialect. A fault stops it until it is reset.
class RowScanner {
 public:
  RowScanner(const EncodedFile& file, const CsvLayout& layout)
      : layout_(layout), lines_(file, kMaxRowBytes), splitter_(layout.dialect) {
    while (lines_.line_number() + 1 < layout_.first_line && lines_.next(line_)) {
    }
    if (layout_.has_header && split_row()) header_ = fields();
  }

  // Reads the next row. Returns false at the end, and at a fault.
  bool next() {
    while (!fault && split_row()) {
      if (is_blank()) {
        ++blank_rows;
      } else if (fields() == header_ && header_.size() > 1) {
        repeated_headers.add(row_line_);
      } else {
        return check_width();
      }
    }
    return false;
  }

  std::vector<std::string>& fields() { return splitter_.fields(); }
  int64_t row_line() const { return row_line_; }
  const LineReader& lines() const { return lines_; }

  std::optional<LineWarning> fault;
  int64_t blank_rows = 0;
  int64_t rows_of_several_lines = 0;
  Occurrences repeated_headers;
  Occurrences joined_rows;  // those of several lines, each of which could be a row

 private:
  bool stop(std::string text) {
    fault = {row_line_, std::move(text)};
    return false;
  }

  // A comma or semicolon before a space is taken for prose.
  bool could_be_a_row(std::string_view line) const {
    const CsvDialect& dialect = layout_.dialect;
    const bool is_prose = dialect.delimiter != '\t' && !dialect.skips_spaces &&
                          line.find(std::string{dialect.delimiter, ' '}) != std::string_view::npos;
    return !is_prose && std::ranges::count(line, dialect.delimiter) + 1 == std::ssize(layout_.columns);
  }

  bool split_row() {
    row_line_ = lines_.line_number() + 1;
    int64_t bytes = 0;
    bool each_line_is_a_row = layout_.columns.size() > 1;
    while (bytes <= kMaxRowBytes && lines_.next(line_)) {
      bytes += std::ssize(line_) + 1;
      if (line_.ends_with('\n')) line_.pop_back();
      const State state = splitter_.add_line(line_);
      if (state == State::kInsideQuotes || lines_.line_number() > row_line_)
        each_line_is_a_row = each_line_is_a_row && could_be_a_row(line_);
      if (state == State::kInsideQuotes) continue;
      if (lines_.line_number() > row_line_) {
        ++rows_of_several_lines;
        if (each_line_is_a_row) joined_rows.add(row_line_);
      }
      return state == State::kComplete || stop(why_malformed(state));
    }
    return bytes > 0 &&
           stop(
               "a field opens with a quote that is never closed. Close it, and double the quotes inside it.");
  }

  std::string why_malformed(State state) const {
    if (state == State::kTooManyFields)
      return fmt::format("the row has more than {} fields. Check the file.", kMaxColumns);
    return fmt::format(
        "a field opens with a quote, but goes on after the closing one{}. Put quotes around the whole "
        "field, and double those inside it.",
        lines_.line_number() > row_line_ ? fmt::format(" in line {}", lines_.line_number()) : "");
  }

  static bool is_empty(const std::string& field) { return trimmed(field).empty(); }

  // With one column, "" is how an empty text is written.
  bool is_blank() {
    return std::ranges::all_of(fields(), is_empty) && (layout_.columns.size() > 1 || is_empty(line_));
  }

  bool check_width() {
    const size_t width = layout_.columns.size();
    const size_t found = fields().size();
    if (found < layout_.least_fields ||
        !std::ranges::all_of(std::span(fields()).subspan(std::min(found, width)), is_empty)) {
      const char delimiter = layout_.dialect.delimiter;
      return stop(fmt::format(
          "the row has {}, but {} has {}. Fill in what is missing, or put quotes around a text that holds a "
          "newline or {}.",
          count_of(static_cast<int64_t>(found), "field"), layout_.has_header ? "the header" : "the first row",
          width, delimiter == '\t' ? "a tab" : fmt::format("a '{}'", delimiter)));
    }
    fields().resize(width);
    return true;
  }

  CsvLayout layout_;
  LineReader lines_;
  FieldSplitter splitter_;
  std::string line_;
  std::vector<std::string> header_;
  int64_t row_line_ = 0;
};

struct Trial {
  std::optional<LineWarning> fault;
  Occurrences joined_rows;
  int64_t quoted_fields = 0;         // that were read as text
  std::vector<int64_t> totals = {};  // the lines of rows that sum up the others
};

Trial try_reading(const EncodedFile& file, CsvLayout layout, bool has_quoting) {
  layout.dialect.has_quoting = has_quoting;
  RowScanner scanner(file, layout);
  TotalsFinder totals;
  int64_t quoted_fields = 0;
  const auto is_quoted = [](const std::string& field) {
    return field.size() > 1 && field.starts_with('"') && field.ends_with('"');
  };
  while (scanner.next()) {
    totals.add(scanner.fields(), scanner.row_line());
    quoted_fields += std::ranges::count_if(scanner.fields(), is_quoted);
  }
  return {scanner.fault, scanner.joined_rows, quoted_fields, totals.lines()};
}

class CsvReader final : public RecordReader {
 public:
  CsvReader(const EncodedFile& file, CsvLayout layout) : layout_(std::move(layout)) {
    choose_quoting(file);
    scanner_ = std::make_unique<RowScanner>(file, layout_);
  }

  bool next(Record& record) override {
    if (layout_.columns.empty()) return false;
    bool is_sound = scanner_->next();
    while (is_sound && std::ranges::binary_search(totals_, scanner_->row_line())) is_sound = scanner_->next();
    if (!is_sound && !scanner_->fault) return false;
    record.line = scanner_->row_line();
    record.fault = scanner_->fault ? scanner_->fault->text : "";
    scanner_->fault.reset();
    if (!is_sound) return true;
    record.cells.resize(layout_.columns.size());
    for (size_t i = 0; i < record.cells.size(); ++i)
      record.cells[i] = {layout_.columns[i], Cell::Kind::kField, std::move(scanner_->fields()[i])};
    return true;
  }

  int64_t bytes_read() const override { return scanner_->lines().bytes_read(); }
  bool has_names() const override { return layout_.has_header; }

  std::string format() const override {
    const char delimiter = layout_.dialect.delimiter;
    std::string text = delimiter == '\t' ? "TSV" : "CSV";
    if (delimiter != '\t' && delimiter != ',' && delimiter != '\n')
      text += fmt::format(" split at '{}'", delimiter);
    if (!layout_.has_header) text += ", no header";
    if (!layout_.dialect.has_quoting) text += ", quotes read as text";
    if (const int64_t rows = scanner_->rows_of_several_lines; rows > 0)
      text += ", " + count_of(rows, "row") + " of several lines";
    if (scanner_->blank_rows > 0) text += ", " + count_of(scanner_->blank_rows, "blank row") + " skipped";
    return text;
  }

  std::vector<LineWarning> warnings() const override {
    std::vector<LineWarning> warnings = warnings_;
    if (layout_.title_lines > 0) {
      warnings.push_back({layout_.first_line, fmt::format("skipped {} above this header.",
                                                          count_of(layout_.title_lines, "line"))});
    }
    if (const auto& [line, count] = scanner_->repeated_headers; count > 0)
      warnings.push_back({line, fmt::format("skipped a repeat of the header ({}).", count_of(count, "row"))});
    if (!totals_.empty()) {
      warnings.push_back(
          {totals_.front(), fmt::format("skipped {} of totals.", count_of(std::ssize(totals_), "row"))});
    }
    if (const auto& [line, count] = scanner_->joined_rows; count > 0) {
      warnings.push_back(
          {line, fmt::format("quotes join lines that could each be a row ({}). If they are rows, put "
                             "quotes around their texts, and double those inside.",
                             count_of(count, "row"))});
    }
    return warnings;
  }

 private:
  // Many TSV files know no quoting, and a text in them that opens with a quote would swallow the next rows.
  // Quotes are text when only that reading fits, or when in a TSV file it also fits and joins no rows.
  void choose_quoting(const EncodedFile& file) {
    const bool is_tsv = layout_.dialect.delimiter == '\t';
    const Trial quoted = try_reading(file, layout_, true);
    totals_ = quoted.totals;
    if (!quoted.fault && (!is_tsv || quoted.joined_rows.count == 0)) return;
    const Trial plain = try_reading(file, layout_, false);
    // If other rows of a CSV file are quoted, reading quotes as text would leave them in those rows.
    if (!is_tsv && plain.quoted_fields > 0) return;
    if (plain.fault) {
      // When neither reading fits, the one that gets further names the real fault.
      layout_.dialect.has_quoting = !quoted.fault || quoted.fault->line >= plain.fault->line || !is_tsv;
      return;
    }
    layout_.dialect.has_quoting = false;
    totals_ = plain.totals;
    if (is_tsv && quoted.fault) return;
    warnings_.push_back(
        {quoted.fault ? quoted.fault->line : quoted.joined_rows.first_line,
         "the quotes here do not enclose one field, so all quotes in the file are read as text, and "
         "each line as a row. If that is wrong, correct this row."});
  }

  CsvLayout layout_;
  std::unique_ptr<RowScanner> scanner_;
  std::vector<LineWarning> warnings_;
  std::vector<int64_t> totals_;
};

}  // namespace

std::unique_ptr<RecordReader> open_csv(const EncodedFile& file, CsvLayout layout) {
  return std::make_unique<CsvReader>(file, std::move(layout));
}

}  // namespace ringtune
