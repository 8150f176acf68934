#pragma once

#include "core/data/store/dataset.h"

namespace ringtune {

struct Split {
  Dataset train;
  Dataset eval;
  int64_t left_out = 0;  // windows of plain text that are in neither, since they overlap one held out
};

// Here, two rows are the same when their first sequences are: a label or a seq2seq target may differ.

// Holds out `share` of the different rows, or from 1 on so many of them, chosen by the seed alone, so that
// the two parts share no text: copies of a row and the rows of a chat stay together, and overlapping windows
// are taken from the end of their text. Rows with labels are split class by class, and every class keeps a
// row to train on. Both parts stay in file order. `class_of_label` joins the labels that are one class. With
// `by_prompt`, rows with one prompt stay together too. Rejects data too small to split.
Split hold_out(const Dataset& data, double share, uint64_t seed, std::span<const int64_t> class_of_label = {},
               bool by_prompt = false);

// The rows of `eval` that also occur in `train`.
int64_t count_shared_rows(const Dataset& train, const Dataset& eval);

}  // namespace ringtune
