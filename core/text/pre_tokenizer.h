#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/text/piece.h"

namespace ringtune::text {

using PieceSink = std::function<void(Piece&)>;
// Cuts a piece into words, none of them empty, and hands them on in order. Either side may alter its piece.
using PreTokenizer = std::function<void(Piece&, const PieceSink&)>;

// What becomes of the matches of a Split.
enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

// SentencePiece's visible space.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };
  std::string replacement;
  Prepend prepend;
  bool split;
};

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert);
PreTokenizer digits_pre_tokenizer(bool individual_digits);
PreTokenizer whitespace_split_pre_tokenizer();
PreTokenizer bert_pre_tokenizer();
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);
PreTokenizer metaspace_pre_tokenizer(const Metaspace& metaspace);
PreTokenizer pre_tokenizer_sequence(const std::vector<PreTokenizer>& steps);

}  // namespace ringtune::text
