#include "core/options/suggest.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/options/other_tools.h"
#include "core/options/table.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

// The edit distance: letters added, dropped or replaced, and neighbours swapped.
size_t slips_between(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last = row;
  for (size_t i = 1; i <= from.size(); ++i) {
    const std::vector<size_t> before_last = std::exchange(last, row);
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({last[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1), last[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

Words words_of(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return split_words(name);
}

std::string run_together(std::string name) {
  std::erase(name, '_');
  return name;
}

// Compares word by word, since two letters turn min_length into max_length, and one turns top_h into top_k.
bool misspells(const std::string& typed, const std::string& name) {
  constexpr size_t kLongWord = 8;
  const auto is_slip = [](const std::string& first, const std::string& second) {
    const size_t letters = std::max(first.size(), second.size());
    return first == second ||
           (letters > 1 && slips_between(first, second) <= (letters < kLongWord ? 1U : 2U));
  };
  return run_together(typed) == run_together(name) ||
         std::ranges::equal(words_of(typed), words_of(name), is_slip);
}

}  // namespace

std::optional<std::string> nearest_option(std::string_view unknown) {
  constexpr size_t kLongestName = 100;
  if (unknown.size() > kLongestName) return std::nullopt;
  const std::string typed = ascii_lower(unknown);
  if (auto name = equivalent_option(typed)) return name;

  std::optional<std::string> nearest;
  const auto consider = [&](const std::string& name) {
    if (misspells(typed, name) && (!nearest || slips_between(typed, name) < slips_between(typed, *nearest)))
      nearest = name;
  };
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      consider(std::string(option.name));
      for (const std::string_view old_name : option.old_names) consider(std::string(old_name));
    }
  }
  return nearest;
}

}  // namespace ringtune
