#include "core/data/read/column_names.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/support/numbers.h"
#include "core/support/words.h"

namespace ringtune {

std::optional<size_t> as_position(std::string_view wanted) { return parse_exactly<size_t>(wanted); }

std::optional<size_t> find_column(ColumnNames columns, std::string_view wanted) {
  auto found = std::ranges::find(columns, wanted);
  if (found == columns.end()) found = std::ranges::find(columns, ascii_lower(wanted), ascii_lower);
  if (found != columns.end()) return found - columns.begin();
  const std::optional<size_t> position = as_position(wanted);
  return position && *position < columns.size() ? position : std::nullopt;
}

std::string matching_column(ColumnNames columns, std::string_view wanted) {
  const std::optional<size_t> index = find_column(columns, wanted);
  return index ? columns[*index] : "";
}

bool is_usual_column(std::string_view name) {
  using namespace usual_columns;
  const std::string lower = ascii_lower(name);
  const auto is_in = [&](Names names) { return std::ranges::find(names, lower) != names.end(); };
  const auto is_half = [&](const NamePair& pair) { return pair.first == lower || pair.second == lower; };
  return is_in(kTexts) || is_in(kLabels) || is_in(kChats) || lower == "instruction" || lower == "response" ||
         std::ranges::any_of(kTextPairs, is_half) || std::ranges::any_of(kSourcesAndTargets, is_half) ||
         std::ranges::any_of(kChosenAndRejected, is_half);
}

std::string column_list(ColumnNames columns) {
  constexpr size_t kMostShown = 12;
  std::string list;
  for (size_t i = 0; i < std::min(columns.size(), kMostShown); ++i)
    list += fmt::format("{}{:.60}", i > 0 ? ", " : "", columns[i]);
  if (columns.size() > kMostShown) list += fmt::format(" and {} more", columns.size() - kMostShown);
  return columns.empty() ? "none" : list;
}

}  // namespace ringtune
