#include "core/data/read/csv_fields.h"

#include <algorithm>

namespace ringtune {
namespace {

void skip_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
}

}  // namespace

// Takes up to and including the closing quote. False when the line ends first.
bool FieldSplitter::take_quoted(std::string_view& rest) {
  for (size_t quote = rest.find('"'); quote != std::string_view::npos; quote = rest.find('"')) {
    fields_.back() += rest.substr(0, quote);
    rest.remove_prefix(quote + 1);
    if (!rest.starts_with('"')) return true;
    fields_.back() += '"';
    rest.remove_prefix(1);
  }
  fields_.back().append(rest).push_back('\n');
  return false;
}

FieldSplitter::State FieldSplitter::add_line(std::string_view line) {
  if (!inside_quotes_) fields_.assign(1, "");
  while (fields_.size() <= kMaxColumns) {
    if (!inside_quotes_ && dialect_.has_quoting && line.starts_with('"')) {
      inside_quotes_ = true;
      line.remove_prefix(1);
    }
    if (inside_quotes_) {
      if (!take_quoted(line)) return State::kInsideQuotes;
      inside_quotes_ = false;
      skip_spaces(line);
      if (!line.empty() && line.front() != dialect_.delimiter) return State::kTextAfterQuote;
    } else {
      fields_.back() = line.substr(0, line.find(dialect_.delimiter));
      line.remove_prefix(fields_.back().size());
    }
    if (line.empty()) return State::kComplete;
    line.remove_prefix(1);
    if (dialect_.skips_spaces) skip_spaces(line);
    fields_.emplace_back();
  }
  return State::kTooManyFields;
}

}  // namespace ringtune
