#include "core/data/read/csv_layout.h"

#include <algorithm>
#include <span>

#include "core/data/read/column_names.h"
#include "core/support/encoding.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using Fields = std::vector<std::string>;
using State = FieldSplitter::State;

struct NumberedLine {
  int64_t number = 0;
  std::string text;
};
using NumberedLines = std::span<const NumberedLine>;

// The first lines that hold more than blanks and delimiters.
std::vector<NumberedLine> first_filled_lines(const EncodedFile& file) {
  constexpr size_t kMostLines = 200;
  std::vector<NumberedLine> head;
  LineReader lines(file, kMaxRowBytes);
  int64_t bytes = 0;
  for (std::string line; head.size() < kMostLines && bytes < kMiB && lines.next(line);) {
    if (trimmed(line).find_first_not_of(",;|\t ") == std::string_view::npos) continue;
    if (line.ends_with('\n')) line.pop_back();
    bytes += std::ssize(line);
    head.push_back({lines.line_number(), line});
  }
  return head;
}

// The fields of the row that starts at the first line. Quotes that make no sense are text.
Fields first_row(NumberedLines lines, CsvDialect dialect) {
  FieldSplitter splitter(dialect);
  for (const NumberedLine& line : lines) {
    const State state = splitter.add_line(line.text);
    if (state == State::kComplete || !dialect.has_quoting) return splitter.fields();
    if (state != State::kInsideQuotes) break;
  }
  dialect.has_quoting = false;
  return first_row(lines, dialect);
}

// Whether all rows have the same number of fields, and more than one.
bool splits_evenly(NumberedLines lines, CsvDialect dialect) {
  FieldSplitter splitter(dialect);
  size_t width = 0;
  for (const NumberedLine& line : lines) {
    const State state = splitter.add_line(line.text);
    if (state == State::kInsideQuotes) continue;
    if (width == 0) width = splitter.fields().size();
    if (state != State::kComplete || splitter.fields().size() != width) return false;
  }
  return width > 1;
}

bool has_text(const std::string& field) { return !trimmed(field).empty(); }

class LayoutFinder {
 public:
  LayoutFinder(const EncodedFile& file, const WantedColumns& wanted)
      : head_(first_filled_lines(file)),
        rest_(head_),
        wanted_(wanted),
        delimiters_(hint_of(file.path) == FileHint::kCsv ? ",\t;|" : "\t,;|") {}

  CsvLayout find() {
    // Excel states the delimiter in a first line such as "sep=;".
    if (!rest_.empty() && rest_.front().text.size() == 5 && rest_.front().text.starts_with("sep=")) {
      delimiters_ = rest_.front().text.substr(4);
      rest_ = rest_.subspan(1);
    }
    if (rest_.empty()) return {};
    const bool by_position = !wanted_.empty() && std::ranges::all_of(wanted_, [](const std::string& name) {
      return as_position(name).has_value();
    });
    for (size_t start = 0; !by_position && start < std::min(rest_.size(), kMostTitleLines); ++start) {
      const auto [names, delimiter] = best_header_at(start);
      if (names > 0 && are_titles(rest_.first(start), start, delimiter))
        return layout(start, delimiter, true);
    }
    const char delimiter = even_delimiter();
    return layout(0, delimiter, !by_position || looks_like_header(first_row(rest_, {delimiter})));
  }

 private:
  static constexpr size_t kMostTitleLines = 20;

  bool is_known_name(const std::string& field) const {
    return is_usual_column(trimmed(field)) ||
           std::ranges::count(wanted_, ascii_lower(trimmed(field)), ascii_lower) > 0;
  }

  // The most known names that a delimiter finds in a line, and that delimiter.
  std::pair<int64_t, char> best_header_at(size_t start) const {
    std::pair<int64_t, char> best;
    for (const char delimiter : delimiters_) {
      const int64_t names =
          std::ranges::count_if(first_row(rest_.subspan(start, 1), {delimiter}),
                                [&](const std::string& field) { return is_known_name(field); });
      if (names > best.first) best = {names, delimiter};
    }
    return best;
  }

  // A title has one field, or is a comment. Above a table of one column, it could not be told from a row.
  bool are_titles(NumberedLines lines, size_t header, char delimiter) const {
    const bool is_wide = first_row(rest_.subspan(header), {delimiter}).size() > 1;
    return std::ranges::all_of(lines, [&](const NumberedLine& line) {
      return line.text.starts_with('#') ||
             (is_wide && std::ranges::count_if(first_row({&line, 1}, {delimiter}), has_text) == 1);
    });
  }

  // The name's own delimiter is kept when the first row has it, so that an uneven row is reported as such.
  char even_delimiter() const {
    for (const char delimiter : delimiters_) {
      if (splits_evenly(rest_, {delimiter}) || splits_evenly(rest_, {delimiter, false})) {
        const bool may_be_prose = delimiter != '\t' && delimiters_.front() == '\t' &&
                                  (rest_.size() < 3 || first_row(rest_, {'\t'}).size() > 1);
        if (!may_be_prose) return delimiter;
      }
    }
    return delimiters_.front();
  }

  // For columns that are given by position: each of them has a usual name, or pandas has numbered all.
  bool looks_like_header(const Fields& fields) const {
    bool is_numbered = fields.size() > 1;
    for (size_t i = 0; i < fields.size(); ++i) is_numbered = is_numbered && fields[i] == std::to_string(i);
    int64_t usual = 0;
    int64_t others = 0;
    for (const std::string& name : wanted_) {
      const size_t position = as_position(name).value_or(fields.size());
      if (position >= fields.size()) continue;
      const std::string_view field = trimmed(fields[position]);
      ++(is_usual_column(field) || ascii_lower(field) == "id" ? usual : others);
    }
    return is_numbered || (usual > 0 && others == 0);
  }

  CsvLayout layout(size_t start, char delimiter, bool has_header) const {
    const NumberedLines lines = rest_.subspan(start);
    CsvLayout layout{{delimiter}, has_header, {}, 0, lines.front().number, static_cast<int64_t>(start)};
    const Fields plain = first_row(lines, {delimiter, false});
    layout.dialect.skips_spaces =
        has_header && plain.size() > 1 &&
        std::ranges::all_of(std::span(plain).subspan(1),
                            [](const std::string& name) { return name.starts_with(' '); });
    // Every line of a table without quoting has the right width, and a quote in the first must not hide it.
    const bool is_plain = !has_header && delimiter == '\t' && splits_evenly(lines, {delimiter, false});
    for (const std::string& field : is_plain ? plain : first_row(lines, layout.dialect)) {
      const bool is_named = has_header && has_text(field);
      layout.columns.push_back(is_named ? std::string(trimmed(field))
                                        : std::to_string(layout.columns.size()));
      if (is_named || !has_header) layout.least_fields = layout.columns.size();
    }
    if (has_header && layout.columns.size() == 1) layout.dialect.delimiter = '\n';
    return layout;
  }

  std::vector<NumberedLine> head_;
  NumberedLines rest_;
  const WantedColumns& wanted_;
  std::string delimiters_;  // the likeliest first
};

}  // namespace

CsvLayout find_csv_layout(const EncodedFile& file, const WantedColumns& wanted) {
  return LayoutFinder(file, wanted).find();
}

}  // namespace ringtune
