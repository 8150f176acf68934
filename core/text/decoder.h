#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/text/pattern.h"
#include "core/text/pre_tokenizer.h"

namespace ringtune::text {

// Rewrites tokens. What the last step leaves, end to end, is the text.
using Decoder = std::function<void(std::vector<std::string>& tokens)>;

Decoder joining_decoder(std::string separator);
Decoder byte_level_decoder();
Decoder byte_fallback_decoder();
Decoder metaspace_decoder(const Metaspace& metaspace);
// With `cleans_up`, it takes the space from before punctuation and contractions.
Decoder word_piece_decoder(std::string continuation, bool cleans_up);
Decoder replace_decoder(Pattern pattern, std::string content);
// Takes up to so many of `character` off each token's ends.
Decoder strip_decoder(std::string character, int64_t from_start, int64_t from_end);
Decoder decoder_sequence(std::vector<Decoder> steps);

}  // namespace ringtune::text
