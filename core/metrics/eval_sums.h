#pragma once

#include <cstdint>
#include <vector>

#include "core/metrics/preference_figures.h"
#include "core/metrics/rouge.h"
#include "core/metrics/translation_scores.h"

namespace ringtune {

// What one row should have got and what it did get: two classes' indices, or two numbers.
struct RowOutcome {
  double expected;
  double predicted;
};

// What an evaluation adds up, over batches and then over ranks.
struct EvalSums {
  struct Totals {
    int64_t rows = 0;
    int64_t targets = 0;
    double loss = 0;
    int64_t generated_rows = 0;
    int64_t rows_unfit_for_rouge = 0;
    Rouge rouge;
    TranslationCounts translation;

    Totals& operator+=(const Totals& more) {
      rows += more.rows;
      targets += more.targets;
      loss += more.loss;
      generated_rows += more.generated_rows;
      rows_unfit_for_rouge += more.rows_unfit_for_rouge;
      translation += more.translation;
      rouge.rouge1 += more.rouge.rouge1;
      rouge.rouge2 += more.rouge.rouge2;
      rouge.rouge_l += more.rouge.rouge_l;
      rouge.rouge_lsum += more.rouge.rouge_lsum;
      return *this;
    }

    double mean_loss() const { return loss / static_cast<double>(targets); }
  };

  Totals totals;
  std::vector<RowOutcome> outcomes;  // empty for a task that generates text
  PreferenceFigures preferences;
};

}  // namespace ringtune
