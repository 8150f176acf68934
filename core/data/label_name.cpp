#include "core/data/label_name.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/support/error.h"
#include "core/support/numbers.h"
#include "core/support/words.h"
#include "core/text/utf8.h"

namespace ringtune {
namespace {

constexpr size_t kMostLabelBytes = 1000;

// Parses a decimal fraction. An integer gives nothing, since its digits are its name however many they are.
std::optional<double> decimal_in(std::string text) {
  if (text.find_first_of(".,eE") == std::string::npos) return std::nullopt;
  if (text.size() > 4 && text[text.size() - 4] == ',') return std::nullopt;  // 1,000 may be a thousand
  std::ranges::replace(text, ',', '.');
  return parse_exactly<double>(text);
}

// Whether a field holds a list as pandas and Spark write one. "[spam]" is a name, not a list.
bool spells_list(std::string_view field) {
  return field.starts_with('[') && field.ends_with(']') &&
         (field.size() == 2 || field.find_first_of(",'\"") != std::string_view::npos ||
          (field[1] >= '0' && field[1] <= '9'));
}

std::string written_name(const Cell& cell, const std::string& place) {
  const auto refuse = [&](std::string_view what, std::string_view fix) {
    reject("{}: the label, \"{}\", is {}. {}", place, cell.column, what, fix);
  };
  const bool is_field = cell.kind == Cell::Kind::kField;
  std::string name(is_field ? trimmed(cell.text) : cell.text);
  if (cell.kind == Cell::Kind::kNull || trimmed(name).empty())
    refuse(cell.kind == Cell::Kind::kNull ? "null" : "empty",
           "Give the row a label, or add NaN to ignored_labels to leave such rows out.");
  if (cell.kind == Cell::Kind::kList || (is_field && spells_list(name)))
    refuse("a list", "Set task to multi_label, or give each row one string or integer.");
  if (cell.kind == Cell::Kind::kObject) refuse("an object", "Give each row one string or integer.");
  if (name.size() > kMostLabelBytes) refuse("too long for the name of a class", "Check label_column.");

  // In a field, "1e3" is more likely a code than a number.
  const bool may_be_decimal =
      cell.kind == Cell::Kind::kNumber || (is_field && name.find_first_of(".,") != std::string::npos);
  const std::optional<double> decimal = may_be_decimal ? decimal_in(name) : std::nullopt;
  if (!decimal) return name;
  if (*decimal != std::floor(*decimal) && name.find(',') != std::string::npos) {
    refuse(name + ": several labels, or a fractional number",
           "Set task to multi_label, or give each row one string or integer.");
  }
  if (*decimal != std::floor(*decimal) || std::abs(*decimal) > 0x1p53) {
    refuse("the fractional number " + name,
           "Name each class by an integer or a word, or set task to regression to predict the number.");
  }
  return std::to_string(static_cast<int64_t>(*decimal));
}

bool is_in_word(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return code >= 0x80 || std::isalpha(code) != 0;
}

}  // namespace

std::string spelling_key(std::string_view label) {
  std::string text = text::without_case(trimmed(label));
  if (text.size() > 1 && text.ends_with('.')) text.pop_back();
  const std::string_view digits = std::string_view(text).substr(text.starts_with('+') ? 1 : 0);
  if (const auto number =
          parse_exactly<int64_t>(digits.substr(0, digits.size() - (digits.ends_with(".0") ? 2 : 0))))
    return std::to_string(*number);
  std::string key;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_not_of(" _-", at), text.size());
    const bool joins_words =
        end > at && at > 0 && end < text.size() && is_in_word(text[at - 1]) && is_in_word(text[end]);
    const size_t next = std::max(end, at + 1);
    key += joins_words ? " " : text.substr(at, next - at);
    at = next;
  }
  return key;
}

LabelReader::LabelReader(const DataOptions& options, std::vector<std::string> class_names)
    : listed_(options.labels.begin(), options.labels.end()), class_names_(std::move(class_names)) {
  for (const std::string& label : options.ignored_labels) ignored_.insert(spelling_key(label));
  for (size_t number = 0; number < class_names_.size(); ++number) {
    if (ignores(class_names_[number]) || ignores(std::to_string(number))) class_names_[number].clear();
  }
}

bool LabelReader::ignores(const std::string& name) const {
  return !ignored_.empty() && !listed_.contains(name) && ignored_.contains(spelling_key(name));
}

bool LabelReader::ignores(const Cell& cell) const {
  return ignores(cell.kind == Cell::Kind::kNull || trimmed(cell.text).empty() ? "NaN" : cell.text);
}

std::optional<std::string> LabelReader::name_in(const Cell& cell, const std::string& place) const {
  if (ignores(cell)) return std::nullopt;
  if (cell.is_text() && listed_.contains(cell.text)) return cell.text;
  std::string name = written_name(cell, place);
  const auto number = cell.kind == Cell::Kind::kNumber ? parse_exactly<size_t>(name) : std::nullopt;
  if (number && *number < class_names_.size()) name = class_names_[*number];
  return name.empty() || ignores(name) ? std::nullopt : std::optional(name);
}

}  // namespace ringtune
