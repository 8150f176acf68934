#include "core/data/read/totals.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "core/support/numbers.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

constexpr auto kWords = std::to_array<std::string_view>(
    {"total", "totals", "grand total", "subtotal", "sum", "count", "average", "mean"});

bool is_word_for_totals(std::string_view field) {
  if (field.ends_with(':')) field.remove_suffix(1);
  return field.size() < 16 && std::ranges::count(kWords, ascii_lower(field)) > 0;
}

struct Number {
  double value;
  double rounding;  // half of its last decimal place; 0 if it has none
};

std::optional<Number> number_in(std::string_view field) {
  if (field.size() > 32 || field.find_first_not_of("0123456789-.,") != std::string_view::npos)
    return std::nullopt;
  std::string digits(field);
  // A comma separates thousands if three digits follow it, and otherwise decimals.
  if (const size_t comma = digits.rfind(',');
      comma != std::string::npos && digits.find('.') == std::string::npos &&
      (comma + 4 != digits.size() || digits.starts_with("0,") || digits.starts_with("-0,")))
    digits[comma] = '.';
  std::erase(digits, ',');
  const std::optional<double> value = parse_exactly<double>(digits);
  if (!value) return std::nullopt;
  const size_t point = digits.find('.');
  return Number{*value, point == std::string::npos ? 0 : 5 / std::pow(10.0, digits.size() - point)};
}

// A spreadsheet saves its numbers as it shows them, rounded.
bool agrees(const Number& first, const Number& second) {
  return std::abs(first.value - second.value) <=
         first.rounding + second.rounding + 1e-12 * std::abs(first.value);
}

// Small whole numbers are too likely to be labels.
bool sums_up(const Number& number, const Number& sum, double rows) {
  const bool has_fraction = number.value != std::floor(number.value);
  if (has_fraction && agrees(number, {sum.value / rows, sum.rounding / rows})) return true;
  return (has_fraction || std::abs(number.value) > 2) && (number.value == rows || agrees(number, sum));
}

}  // namespace

void TotalsFinder::add(std::span<const std::string> fields, int64_t line) {
  columns_.resize(fields.size());
  Candidate candidate{.line = line, .word_column = fields.size()};
  int64_t texts = 0;
  for (size_t i = 0; i < fields.size(); ++i) {
    const std::string_view field = trimmed(fields[i]);
    if (const std::optional<Number> number = number_in(field)) {
      candidate.number_columns.push_back(i);
      candidate.adds_up |=
          rows_ > 0 && sums_up(*number, {columns_[i].sum, columns_[i].rounding}, static_cast<double>(rows_));
    } else if (!field.empty() && ++texts == 1 && candidate.number_columns.empty() &&
               is_word_for_totals(field)) {
      candidate.word_column = i;
    }
  }
  if (texts == 1 && candidate.word_column < fields.size() && !candidate.number_columns.empty()) {
    if (ascii_lower(trimmed(fields[candidate.word_column])).starts_with("subtotal"))
      end_section(candidate, fields);
    candidates_.push_back(std::move(candidate));
    return;
  }
  for (size_t i = 0; i < fields.size(); ++i) {
    const std::string_view field = trimmed(fields[i]);
    const std::optional<Number> number = number_in(field);
    columns_[i].numbers += number ? 1 : 0;
    columns_[i].texts += number || field.empty() ? 0 : 1;
    if (!number) continue;
    columns_[i].sum += number->value;
    columns_[i].section_sum += number->value;
    columns_[i].rounding += number->rounding;
  }
  last_line_ = line;
  ++rows_;
}

void TotalsFinder::end_section(Candidate& subtotal, std::span<const std::string> fields) {
  for (size_t i = 0; i < fields.size(); ++i) {
    const double sum = std::exchange(columns_[i].section_sum, 0);
    const std::optional<Number> number = number_in(trimmed(fields[i]));
    // A label of 0 or 1 could be that sum by chance.
    if (number && number->value != 0 && number->value != 1 && agrees(*number, {sum, columns_[i].rounding}))
      subtotal.ends_section = true;
  }
}

std::vector<int64_t> TotalsFinder::lines() const {
  std::vector<int64_t> lines;
  for (const auto& [line, word_column, number_columns, adds_up, ends_section] : candidates_) {
    const bool is_out_of_place =
        columns_[word_column].texts == 0 ||
        std::ranges::any_of(number_columns, [&](size_t i) { return columns_[i].numbers == 0; });
    // Within a table of two columns, "Total" and a number may well be a text and its answer.
    const bool is_last = line > last_line_;
    const bool is_total =
        is_last ? is_out_of_place || adds_up : is_out_of_place && (adds_up || columns_.size() > 2);
    if (rows_ > 0 && (is_total || ends_section)) lines.push_back(line);
  }
  return lines;
}

}  // namespace ringtune
