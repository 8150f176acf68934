#pragma once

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

}  // namespace ringtune
