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
  kPairs,            // a prompt with its chosen answer, and with its rejected one: two sequences
  kJudgedAnswers,    // a prompt with one answer, whose value is 1 if it is good and -1 if it is bad
};

inline bool is_preference(RowFormat format) {
  return format == RowFormat::kPairs || format == RowFormat::kJudgedAnswers;
}
inline bool may_be_chat(RowFormat format) { return format == RowFormat::kText || is_preference(format); }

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
  // A prompt and its answer get one score. Rows to predict then have answers too, and a pair may have a
  // margin.
  bool scores_whole_texts = false;
};

}  // namespace ringtune
