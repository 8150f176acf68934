#include "core/metrics/translation_scores.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/text/character_set.h"
#include "core/text/piece.h"
#include "core/text/utf8.h"

namespace ringtune {
namespace {

using Ngrams = TranslationCounts::Ngrams;
using Units = std::vector<std::string>;

// As Python's str.split has it.
bool is_space(std::string_view character) {
  static const text::CharacterSet spaces = text::CharacterSet::of_property("Space");
  const char32_t code = text::code_of(character);
  return spaces.contains(code) || (code >= 0x1C && code <= 0x1F);
}

Units units_of(std::string_view text, bool joins_words) {
  Units units;
  bool starts_unit = true;
  for (size_t at = 0; at < text.size(); at += text::character_size(text[at])) {
    const std::string_view character = text::character_at(text, at);
    if (starts_unit && !is_space(character)) units.emplace_back();
    if (!is_space(character)) units.back() += character;
    starts_unit = is_space(character) || !joins_words;
  }
  return units;
}

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_stop(char byte) { return byte == '.' || byte == ','; }

// Puts spaces round the first or the second byte of each pair that matches, from the left and without
// overlap.
std::string set_apart(std::string_view text, size_t which, const auto& matches) {
  std::string spaced;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at + 1 == text.size() || !matches(text[at], text[at + 1])) {
      spaced += text[at];
      continue;
    }
    spaced += which == 0 ? std::string{' ', text[at], ' ', text[at + 1]}
                         : std::string{text[at], ' ', text[at + 1], ' '};
    ++at;
  }
  return spaced;
}

// The rules of the script mteval-v13a.
Units words_of(std::string_view line) {
  while (!line.empty() && is_space(text::character_before(line, line.size())))
    line.remove_suffix(text::character_before(line, line.size()).size());
  text::Piece plain{std::string(line)};
  for (const auto& [from, to] : {std::pair("<skipped>", ""),
                                 {"-\n", ""},
                                 {"\n", " "},
                                 {"&quot;", "\""},
                                 {"&amp;", "&"},
                                 {"&lt;", "<"},
                                 {"&gt;", ">"}})
    plain.replace(text::literal_pattern(from), to);
  constexpr std::string_view kSymbols = "{|}~[\\]^_` !\"#$%&()*+:;<=>?@/";
  std::string text = " ";
  for (const char byte : plain.text + " ")
    text += kSymbols.find(byte) != std::string_view::npos ? std::string{' ', byte, ' '} : std::string{byte};
  text = set_apart(text, 1, [](char first, char second) { return !is_digit(first) && is_stop(second); });
  text = set_apart(text, 0, [](char first, char second) { return is_stop(first) && !is_digit(second); });
  text = set_apart(text, 1, [](char first, char second) { return is_digit(first) && second == '-'; });
  return units_of(text, /*joins_words=*/true);
}

void count_ngrams(const Units& expected, const Units& predicted, std::span<Ngrams> by_length) {
  for (size_t length = 1; length <= by_length.size(); ++length) {
    const auto ngram_at = [length](const Units& units, size_t first) {
      std::string ngram;
      for (const std::string& unit : std::span(units).subspan(first, length)) ngram += unit + ' ';
      return ngram;
    };
    Ngrams& counts = by_length[length - 1];
    std::unordered_map<std::string, int64_t> unmatched;
    for (size_t first = 0; first + length <= expected.size(); ++first, ++counts.expected)
      ++unmatched[ngram_at(expected, first)];
    for (size_t first = 0; first + length <= predicted.size(); ++first, ++counts.predicted)
      counts.matched += unmatched[ngram_at(predicted, first)]-- > 0 ? 1 : 0;
  }
}

void add(std::span<Ngrams> sums, std::span<const Ngrams> more) {
  for (size_t index = 0; index < sums.size(); ++index) {
    sums[index].predicted += more[index].predicted;
    sums[index].expected += more[index].expected;
    sums[index].matched += more[index].matched;
  }
}

double share(int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

}  // namespace

TranslationCounts TranslationCounts::of(std::string_view reference, std::string_view prediction) {
  TranslationCounts counts;
  count_ngrams(words_of(reference), words_of(prediction), counts.words);
  count_ngrams(units_of(reference, /*joins_words=*/false), units_of(prediction, /*joins_words=*/false),
               counts.characters);
  // chrF does not count n-grams that are longer than the whole reference.
  for (Ngrams& ngrams : counts.characters) {
    if (ngrams.expected == 0) ngrams.predicted = 0;
  }
  return counts;
}

TranslationCounts& TranslationCounts::operator+=(const TranslationCounts& more) {
  add(words, more.words);
  add(characters, more.characters);
  return *this;
}

double TranslationCounts::bleu() const {
  if (words.front().matched == 0 || words.back().predicted == 0) return 0;
  double logs = 0;
  int64_t smoothing = 1;
  for (const Ngrams& ngrams : words) {
    // Each length without a match counts as half of what the last such one did.
    if (ngrams.matched == 0) smoothing *= 2;
    logs += std::log(ngrams.matched > 0 ? share(ngrams.matched, ngrams.predicted)
                                        : share(1, smoothing * ngrams.predicted));
  }
  const double brevity = std::min(1 - share(words.front().expected, words.front().predicted), 0.0);
  return 100 * std::exp(brevity + logs / static_cast<double>(words.size()));
}

double TranslationCounts::chrf() const {
  constexpr double kBetaSquared = 4;
  double precision = 0;
  double recall = 0;
  double lengths = 0;
  for (const Ngrams& ngrams : characters) {
    if (ngrams.predicted == 0 || ngrams.expected == 0) continue;
    precision += share(ngrams.matched, ngrams.predicted);
    recall += share(ngrams.matched, ngrams.expected);
    lengths += 1;
  }
  return recall > 0
             ? 100 * (1 + kBetaSquared) * precision * recall / (kBetaSquared * precision + recall) / lengths
             : 0;
}

}  // namespace ringtune
