#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ringtune {

struct Cell;

enum class RowFormat {
  kText,             // a text, a prompt with its completion, or a chat: one sequence
  kSourceAndTarget,  // two sequences
  kLabelledText,     // a text or a pair of texts, and a label
};

// What a task wants of a data file's rows.
struct RowSchema {
  RowFormat format;

  // Set when a label is a number and not a class. It rejects a cell that holds none; `place` is "file:line".
  float (*read_value)(const Cell& cell, const std::string& place) = nullptr;
  // The usual names of that label's column.
  std::span<const std::string_view> value_columns;

  // A key of predict's lines that a kept column must not take, besides label, scores and text.
  std::string_view answer_key;
  bool has_label_sets = false;  // a row has any number of classes
};

}  // namespace ringtune
