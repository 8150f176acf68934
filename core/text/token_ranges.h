#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/text/tokenizer.h"

namespace ringtune {

// The bytes of a text that a token stems from.
struct TokenRange {
  size_t begin = 0;
  size_t end = 0;
  // False where the tokenizer changed the text, as NFC may. Then the range is that of the whole changed part.
  bool is_exact = true;
};

// Finds each token's range, for ids = tokenizer.encode(text, false). It lays their spellings along the text,
// so that encoding need not carry offsets through its stages.
std::vector<TokenRange> token_ranges(const Tokenizer& tokenizer, std::string_view text,
                                     std::span<const TokenId> ids);

}  // namespace ringtune
