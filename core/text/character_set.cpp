#include "core/text/character_set.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>

#include "core/text/unicode_tables.h"

namespace ringtune::text {
namespace {

char32_t take_code(std::string_view& table) {
  uint32_t code = 0;
  table.remove_prefix(std::from_chars(table.data(), table.data() + table.size(), code, 16).ptr -
                      table.data());
  return code;
}

}  // namespace

CharacterSet::CharacterSet(std::string_view table) {
  std::vector<Range> listed;
  for (; !table.empty(); table.remove_prefix(1)) {
    const char32_t first = take_code(table);
    const bool is_range = table.starts_with('-');
    if (is_range) table.remove_prefix(1);
    listed.push_back({first, is_range ? take_code(table) : first});
  }
  std::ranges::sort(listed, {}, &Range::first);
  for (const Range& range : listed) {
    if (!ranges_.empty() && ranges_.back().last + 1 == range.first) {
      ranges_.back().last = range.last;
    } else {
      ranges_.push_back(range);
    }
  }
}

CharacterSet CharacterSet::of_property(std::string_view name) {
  std::string members;
  for (const PropertyTable& table : property_tables()) {
    const bool is_subcategory = table.name.size() == 2 && table.name.starts_with(name);
    if (table.name == name || is_subcategory) members += table.members;
  }
  return CharacterSet(members);
}

bool CharacterSet::contains(char32_t code) const {
  if (ranges_.empty() || code < ranges_.front().first) return false;
  const auto range = std::ranges::lower_bound(ranges_, code, {}, &Range::last);
  return range != ranges_.end() && range->first <= code;
}

bool is_white_space(char32_t code) {
  static const CharacterSet spaces = CharacterSet::of_property("Space");
  return spaces.contains(code);
}

}  // namespace ringtune::text
