#include "core/data/prompt_template.h"

#include "core/data/read/column_names.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

// Returns the text with value_of(name) in place of each {name}.
std::string expand(const std::string& text, const auto& value_of) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if ((letter != '{' && letter != '}') || text[at + 1] == letter) {
      at += letter == '{' || letter == '}' ? 1 : 0;
      result += letter;
      continue;
    }
    const size_t end = text.find_first_of("{}", at + 1);
    if (letter == '}' || end == std::string::npos || text[end] != '}' || end == at + 1)
      reject(
          "prompt_template has a lone {} at character {}. Write a column as {{name}}, and a brace itself "
          "twice.",
          letter, at + 1);
    result += value_of(text.substr(at + 1, end - at - 1));
    at = end;
  }
  return result;
}

}  // namespace

std::vector<std::string> template_columns(const std::string& text) {
  std::vector<std::string> names;
  expand(text, [&](const std::string& name) { return names.emplace_back(name); });
  if (!text.empty() && names.empty())
    reject("prompt_template names no column, so all rows would have one prompt. Write a column as {{name}}.");
  return names;
}

std::string filled_template(const std::string& text, const Record& record, const std::string& place) {
  const std::vector<std::string> columns = record.columns();
  return expand(text, [&](const std::string& name) {
    const std::optional<size_t> index = find_column(columns, name);
    if (!index) {
      reject(
          "{}: prompt_template has {{{}}}, and the row has no such column (its columns: {}). Correct one of "
          "them; for rows that hold the whole prompt, set prompt_column.",
          place, name, column_list(columns));
    }
    const Cell& cell = record.cells[*index];
    if (cell.kind == Cell::Kind::kList || cell.kind == Cell::Kind::kObject)
      reject("{}: \"{}\" holds several values, so it cannot stand in prompt_template. Write it as one text.",
             place, cell.column);
    return cell.kind == Cell::Kind::kNull ? std::string() : cell.text;
  });
}

}  // namespace ringtune
