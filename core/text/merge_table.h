#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "core/text/token_id.h"

namespace ringtune::text {

// The ranked merges of byte-pair encoding.
class MergeTable {
 public:
  // Adds a merge that ranks below all that were added before.
  void add(TokenId left, TokenId right, TokenId merged) { merges_[key(left, right)] = {added_++, merged}; }

  // Merges neighbours until none can be: the best rank first, then the leftmost. Takes O(n log n).
  void apply(std::vector<TokenId>& symbols) const;

 private:
  struct Merge {
    uint32_t rank;
    TokenId merged;
  };
  static uint64_t key(TokenId left, TokenId right) {
    return uint64_t{static_cast<uint32_t>(left)} << 32U | static_cast<uint32_t>(right);
  }

  std::unordered_map<uint64_t, Merge> merges_;
  uint32_t added_ = 0;
};

}  // namespace ringtune::text
