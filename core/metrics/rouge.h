#pragma once

#include <cstdint>
#include <string_view>

namespace ringtune {

// F-measures, from 0 to 1.
struct Rouge {
  double rouge1 = 0;
  double rouge2 = 0;
  double rouge_l = 0;
  double rouge_lsum = 0;  // sentences are lines
};

// The scores are those of the rouge-score package, without stemming.
Rouge rouge(std::string_view reference, std::string_view prediction);

// Whether most of a text is in the letters and digits that ROUGE sees, which are ASCII's.
bool rouge_can_read(std::string_view text);
// In another script even a perfect answer scores 0, so ROUGE is left out if most answers are unreadable.
inline bool suits_rouge(int64_t unreadable, int64_t answers) { return 2 * unreadable <= answers; }

}  // namespace ringtune
