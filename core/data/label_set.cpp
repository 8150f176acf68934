#include "core/data/label_set.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "core/support/json.h"
#include "core/support/numbers.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

constexpr std::string_view kSeparator = "\x1F";

Cell member(const Cell& whole, Cell::Kind kind, std::string text) {
  return {whole.column, kind, std::move(text)};
}

std::vector<Cell> members_of_json(const Cell& cell, const Json& list) {
  std::vector<Cell> members;
  for (const Json& item : list) {
    Cell::Kind kind = item.is_number() ? Cell::Kind::kNumber : Cell::Kind::kObject;
    if (item.is_string()) kind = Cell::Kind::kText;
    if (item.is_boolean()) kind = Cell::Kind::kBoolean;
    if (item.is_null()) kind = Cell::Kind::kNull;
    const std::string written = item.is_primitive() ? item.dump() : "{...}";
    members.push_back(member(cell, kind, item.is_string() ? item.get<std::string>() : written));
  }
  return members;
}

// Python quotes the names in its lists, Spark does not, and NumPy leaves out the commas.
std::vector<Cell> members_of_text(const Cell& cell, std::string_view text) {
  const bool is_list = text.size() > 1 &&
                       std::string_view("[({").find(text.front()) != std::string_view::npos &&
                       std::string_view("])}").find(text.back()) != std::string_view::npos;
  if (is_list) text = text.substr(1, text.size() - 2);
  const bool has_only_numbers = text.find_first_not_of("0123456789. \n") == std::string_view::npos;
  const std::string_view separators = has_only_numbers ? " \n" : ",;|\n";
  std::vector<Cell> members;
  while (!(text = text.substr(std::min(text.find_first_not_of(" \t\n,;|"), text.size()))).empty()) {
    const size_t closing =
        text.front() == '\'' || text.front() == '"' ? text.find(text.front(), 1) : std::string_view::npos;
    const bool is_quoted = closing != std::string_view::npos;
    const size_t end = is_quoted ? closing + 1 : std::min(text.find_first_of(separators), text.size());
    members.push_back(is_quoted
                          ? member(cell, Cell::Kind::kText, std::string(text.substr(1, closing - 1)))
                          : member(cell, Cell::Kind::kField, std::string(trimmed(text.substr(0, end)))));
    text.remove_prefix(end);
  }
  return members;
}

std::optional<bool> flag_in(const Cell& cell) {
  std::string word = ascii_lower(trimmed(cell.text));
  std::ranges::replace(word, ',', '.');
  const double number = parse_exactly<double>(word).value_or(-1);
  if (number == 1 || word == "true") return true;
  return number == 0 || word == "false" ? std::optional(false) : std::nullopt;
}

// Of the lists with only 0 and 1, [0, 1] and [1, 0] could as well name the classes 0 and 1.
bool are_flags(std::span<const Cell> members, const std::string& place) {
  if (members.size() < 2 ||
      !std::ranges::all_of(members, [](const Cell& one) { return flag_in(one).has_value(); }))
    return false;
  if (members.size() > 2 || members[0].text.size() > 1) return true;
  if (members[0].text != members[1].text) return false;
  reject(
      "{}: \"{}\" seems to have a 1 or a 0 for each of two labels, but [0, 1] could also name both. Write "
      "1.0 and 0.0, or the labels' names.",
      place, members[0].column);
}

}  // namespace

std::vector<std::string> members_of(std::string_view label_set) {
  std::vector<std::string> members;
  for (const auto name : std::views::split(label_set, kSeparator))
    members.emplace_back(name.begin(), name.end());
  return members;
}

std::string as_label_set(const std::set<std::string>& members) {
  return fmt::to_string(fmt::join(members, kSeparator));
}

std::optional<std::string> label_set_in(const Cell& cell, const LabelReader& reader,
                                        std::span<const std::string> listed, const std::string& place) {
  if (cell.is_empty() && cell.kind != Cell::Kind::kList && reader.ignores(cell)) return std::nullopt;
  std::vector<Cell> members{cell};
  if (cell.kind == Cell::Kind::kList) {
    members = members_of_json(cell, Json::parse(cell.text, nullptr, /*allow_exceptions=*/false));
  } else if (cell.is_text() && std::ranges::count(listed, cell.text) == 0) {
    members = members_of_text(cell, trimmed(cell.text));
  }

  std::set<std::string> names;
  if (!are_flags(members, place)) {
    for (const Cell& one : members) {
      if (const std::optional<std::string> name = reader.name_in(one, place)) names.insert(*name);
    }
    return as_label_set(names);
  }
  if (!listed.empty() && listed.size() != members.size()) {
    reject(
        "{}: \"{}\" has a 1 or a 0 for each of {} labels, and there are {}. Correct the row, or the option "
        "labels.",
        place, cell.column, members.size(), listed.size());
  }
  for (size_t index = 0; index < members.size(); ++index) {
    if (flag_in(members[index]) == true) names.insert(listed.empty() ? std::to_string(index) : listed[index]);
  }
  return as_label_set(names);
}

bool is_ticked(const Cell& cell, const std::string& place) {
  const std::string word = ascii_lower(trimmed(cell.text));
  if (cell.is_empty() || word == "no" || word == "n") return false;
  if (word == "yes" || word == "y" || word == "x") return true;
  const std::optional<bool> flag = flag_in(cell);
  if (!flag) {
    reject(
        "{}: the label \"{}\" has the value \"{:.40}\". Write 1 or 0, or take the column out of "
        "label_columns.",
        place, cell.column, cell.text);
  }
  return *flag;
}

}  // namespace ringtune
