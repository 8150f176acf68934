#include "core/options/value_words.h"

#include <cmath>

#include "core/support/numbers.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

template <class Number>
std::optional<Number> parse_number(std::string word) {
  std::erase(word, '_');  // Python and YAML allow 10_000
  if (word.starts_with('+')) word.erase(0, 1);
  return parse_exactly<Number>(word);
}

}  // namespace

std::optional<bool> parse_bool(const std::string& word) {
  const std::string lower = ascii_lower(word);
  if (is_among(lower, "true t yes y on 1")) return true;
  if (is_among(lower, "false f no n off 0")) return false;
  return std::nullopt;
}

std::optional<double> parse_real(const std::string& word) {
  const std::optional<double> value = parse_number<double>(word);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<int64_t> parse_whole(const std::string& word) {
  if (const auto exact = parse_number<int64_t>(word)) return exact;
  const std::optional<double> value = parse_real(word);  // 1e3, 16.0
  if (!value || *value != std::floor(*value) || std::abs(*value) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*value);
}

}  // namespace ringtune
