#include "core/data/sources/split_slices.h"

#include <ranges>

#include "core/support/error.h"
#include "core/support/numbers.h"

namespace ringtune {

std::vector<SplitSlice> slices_in(const std::string& written, const std::string& place) {
  const auto refuse = [&] {
    reject("{}: \"{:.80}\" is no split. Write one as train, train[:1000], train[10%:20%] or train+test.",
           place, written);
  };
  const auto bound_in = [&](std::string text) -> std::optional<RowSelection::Bound> {
    std::erase(text, '_');
    if (text.empty()) return std::nullopt;
    const bool is_percent = text.ends_with('%');
    const auto value = parse_exactly<int32_t>(text.substr(0, text.size() - (is_percent ? 1 : 0)));
    if (!value || (is_percent && (*value < -100 || *value > 100))) refuse();
    return RowSelection::Bound{value.value_or(0), is_percent};
  };

  std::vector<SplitSlice> slices;
  for (const auto range : std::views::split(written, '+')) {
    std::string term(range.begin(), range.end());
    term.erase(0, term.find_first_not_of(' ')).erase(term.find_last_not_of(' ') + 1);
    const size_t open = term.find('[');
    SplitSlice& slice = slices.emplace_back(SplitSlice{term.substr(0, open)});
    if (slice.split.empty()) refuse();
    if (open == std::string::npos) continue;
    const size_t colon = term.find(':', open);
    if (colon == std::string::npos || !term.ends_with(']')) refuse();
    slice.rows.first = bound_in(term.substr(open + 1, colon - open - 1));
    slice.rows.end = bound_in(term.substr(colon + 1, term.size() - colon - 2));
  }
  return slices;
}

}  // namespace ringtune
