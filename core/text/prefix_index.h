#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "core/text/token_id.h"

namespace ringtune::text {

// Finds the tokens that a text starts with, in time that grows only with the longest match.
class PrefixIndex {
 public:
  using Entry = std::pair<std::string, TokenId>;

  explicit PrefixIndex(std::vector<Entry> entries) : entries_(std::move(entries)) {
    std::ranges::sort(entries_);
  }

  // Calls visit(the token's bytes, its id), the shortest first. Of equal tokens, the one with the last id
  // counts.
  void for_each_prefix(std::string_view text, const auto& visit) const {
    std::span<const Entry> left = entries_;
    for (size_t size = 1; size <= text.size() && !left.empty(); ++size) {
      const auto byte_of = [size](const Entry& entry) {
        return entry.first.size() < size ? -1 : static_cast<unsigned char>(entry.first[size - 1]);
      };
      left = std::ranges::equal_range(left, int{static_cast<unsigned char>(text[size - 1])}, {}, byte_of);
      const auto longer = std::ranges::partition_point(
          left, [size](const Entry& entry) { return entry.first.size() == size; });
      if (longer != left.begin()) visit(size, std::prev(longer)->second);
    }
  }

 private:
  std::vector<Entry> entries_;
};

}  // namespace ringtune::text
