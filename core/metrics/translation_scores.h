#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ringtune {

// What BLEU and chrF add up over a corpus. The scores, from 0 to 100, are sacrebleu's with its default
// settings.
struct TranslationCounts {
  struct Ngrams {
    int64_t predicted = 0;
    int64_t expected = 0;
    int64_t matched = 0;
  };

  // By the length of the n-grams, from 1 on.
  std::array<Ngrams, 4> words{};
  std::array<Ngrams, 6> characters{};

  static TranslationCounts of(std::string_view reference, std::string_view prediction);
  TranslationCounts& operator+=(const TranslationCounts& more);

  double bleu() const;
  double chrf() const;
};

}  // namespace ringtune
