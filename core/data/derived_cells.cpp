#include "core/data/derived_cells.h"

#include <algorithm>
#include <ranges>

#include "core/data/columns.h"
#include "core/data/prompt_template.h"
#include "core/data/read/json_cells.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

// A part may be missing, as a title often is.
std::string joined_text(const Record& record, std::span<const std::string> names, const std::string& place) {
  const std::vector<std::string> columns = record.columns();
  std::string text;
  for (const std::string& name : names) {
    const std::optional<size_t> index = find_column(columns, name);
    if (!index) reject_missing_column(columns, name, place);
    const Cell& cell = record.cells[*index];
    if (cell.is_empty()) continue;
    if (cell.kind == Cell::Kind::kList || cell.kind == Cell::Kind::kObject)
      reject(
          "{}: \"{}\" holds several values, so it cannot be joined into a text. Take it out of text_column.",
          place, cell.column);
    text += (text.empty() ? "" : " ") + cell.text;
  }
  return text;
}

std::vector<Cell> cells_inside(const Cell& object, const std::string& place) {
  std::vector<Cell> cells;
  if (const std::string fault = read_cells(object.text, cells); !fault.empty())
    reject("{}: {}", place, fault);
  return cells;
}

// OpenAI's preference rows keep the prompt's messages and tools in an object.
void unpack_input(Record& record, const std::string& place) {
  const auto input = std::ranges::find(record.cells, "input", &Cell::column);
  if (input == record.cells.end() || input->kind != Cell::Kind::kObject ||
      record.find("preferred_output") == nullptr)
    return;
  const std::vector<Cell> members = cells_inside(*input, place);
  record.cells.insert(record.cells.erase(input), members.begin(), members.end());
}

}  // namespace

std::vector<std::string> joined_columns(const DataOptions& options) {
  std::vector<std::string> names;
  if (options.text_column.find(',') == std::string::npos) return names;
  for (const auto name : std::views::split(options.text_column, ','))
    names.emplace_back(trimmed({name.begin(), name.end()}));
  std::erase(names, "");
  return names;
}

void add_derived_cells(Record& record, const DataOptions& options, RowFormat format,
                       const std::string& place) {
  unpack_input(record, place);
  const Cell* translation = format == RowFormat::kSourceAndTarget ? record.find("translation") : nullptr;
  if (translation != nullptr && translation->kind == Cell::Kind::kObject) {
    for (Cell& language : cells_inside(*translation, place)) {
      language.column.insert(0, kTranslationPrefix);
      record.cells.push_back(std::move(language));
    }
  }
  if (!options.prompt_template.empty())
    record.cells.push_back(
        {kTemplateColumn, Cell::Kind::kText, filled_template(options.prompt_template, record, place)});
  // A column's own name may have a comma.
  if (const auto names = joined_columns(options);
      !names.empty() && record.find(options.text_column) == nullptr)
    record.cells.push_back({options.text_column, Cell::Kind::kText, joined_text(record, names, place)});
}

}  // namespace ringtune
