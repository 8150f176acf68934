#include "core/text/pre_tokenizer.h"

#include "core/text/byte_alphabet.h"
#include "core/text/unicode_tables.h"

namespace ringtune::text {
namespace {

// GPT-2's words, which ByteLevel implies without spelling them out in the file.
constexpr const char* kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

bool stays_joined(SplitBehavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious:
      return !left_is_delimiter && right_is_delimiter;
    case SplitBehavior::kMergedWithNext:
      return left_is_delimiter && !right_is_delimiter;
    case SplitBehavior::kContiguous:
      return left_is_delimiter == right_is_delimiter;
    default:
      return false;
  }
}

void split(const Piece& piece, const std::vector<TextRange>& matches, SplitBehavior behavior, bool invert,
           const PieceSink& sink) {
  TextRange word{0, 0};
  bool ends_in_delimiter = false;
  const auto finish_word = [&] {
    const bool removed = ends_in_delimiter && behavior == SplitBehavior::kRemoved;
    if (word.begin < word.end && !removed) {
      Piece part = piece.slice(word);
      sink(part);
    }
    word.begin = word.end;
  };
  const auto advance = [&](size_t end, bool is_delimiter) {
    if (!stays_joined(behavior, ends_in_delimiter, is_delimiter)) finish_word();
    word.end = end;
    ends_in_delimiter = is_delimiter;
  };
  for (const TextRange& match : matches) {
    if (word.end < match.begin) advance(match.begin, invert);
    advance(match.end, !invert);
  }
  if (word.end < piece.text.size()) advance(piece.text.size(), invert);
  finish_word();
}

template <class Edit>
PreTokenizer editing(Edit edit) {
  return [edit = std::move(edit)](Piece& piece, const PieceSink& sink) {
    edit(piece);
    sink(piece);
  };
}

}  // namespace

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](Piece& piece, const PieceSink& sink) {
    split(piece, pattern(piece.text), behavior, invert, sink);
  };
}

PreTokenizer digits_pre_tokenizer(bool individual_digits) {
  return split_pre_tokenizer(character_pattern(CharacterSet(numeric_table())),
                             individual_digits ? SplitBehavior::kIsolated : SplitBehavior::kContiguous,
                             false);
}

PreTokenizer whitespace_split_pre_tokenizer() {
  return split_pre_tokenizer(character_pattern(CharacterSet::of_property("Space")), SplitBehavior::kRemoved,
                             false);
}

PreTokenizer bert_pre_tokenizer() {
  std::vector<PreTokenizer> steps;
  steps.push_back(whitespace_split_pre_tokenizer());
  steps.push_back(split_pre_tokenizer(character_pattern(CharacterSet(bert_punctuation_table())),
                                      SplitBehavior::kIsolated, false));
  return pre_tokenizer_sequence(steps);
}

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  std::vector<PreTokenizer> steps;
  if (add_prefix_space) {
    steps.push_back(editing([](Piece& piece) {
      if (!piece.text.starts_with(' ')) piece.prepend(" ");
    }));
  }
  if (use_regex)
    steps.push_back(split_pre_tokenizer(regex_pattern(kByteLevelWords), SplitBehavior::kIsolated, false));
  steps.push_back(editing([](Piece& piece) { piece.transform(to_byte_level); }));
  return pre_tokenizer_sequence(steps);
}

PreTokenizer metaspace_pre_tokenizer(const Metaspace& metaspace) {
  PreTokenizer mark_spaces = editing([metaspace, space = literal_pattern(" ")](Piece& piece) {
    const bool prepend = metaspace.prepend == Metaspace::Prepend::kAlways ||
                         (metaspace.prepend == Metaspace::Prepend::kFirst && piece.from_first_character > 0);
    piece.replace(space, metaspace.replacement);
    if (prepend && !piece.text.starts_with(metaspace.replacement)) piece.prepend(metaspace.replacement);
  });
  if (!metaspace.split) return mark_spaces;
  return pre_tokenizer_sequence({mark_spaces, split_pre_tokenizer(literal_pattern(metaspace.replacement),
                                                                  SplitBehavior::kMergedWithNext, false)});
}

PreTokenizer pre_tokenizer_sequence(const std::vector<PreTokenizer>& steps) {
  if (steps.empty()) return [](Piece& piece, const PieceSink& sink) { sink(piece); };
  if (steps.size() == 1) return steps.front();
  return [first = steps.front(), rest = pre_tokenizer_sequence({steps.begin() + 1, steps.end()})](
             Piece& piece, const PieceSink& sink) { first(piece, [&](Piece& part) { rest(part, sink); }); };
}

}  // namespace ringtune::text
