#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/text/tokenizer.h"

namespace ringtune {

struct Sequence {
  std::span<const TokenId> ids;
  std::span<const uint8_t> trained;  // per id: 1 where the model is taught to produce it
};

// What is never split across micro-batches or ranks. It has two sequences for an encoder-decoder or a pair of
// answers, and otherwise one.
struct Row {
  int64_t index = 0;                // in file order, also within a subset
  std::vector<Sequence> sequences;  // none for a row to predict that is dropped or has no tokens
  int64_t label = -1;               // of a row that has a class: an index into PreparedData::labels
  float value = 0;                  // a label that is a number, an answer's verdict or a pair's margin
  int64_t prompt_tokens = 0;        // of a causal row: how many of its ids come before the answer
  // With DataRequest::keeps_answers, the answer as it was written. In a row to predict, its keep_columns as a
  // JSON object, or nothing.
  std::string_view carried;
  int64_t repeated_tokens = 0;      // of a window of plain text: how many of its first ids end the row before
  bool continues_previous = false;  // it comes from the same chat, pair or text as the row before
};

// Tokenised rows in file order, memory-mapped. Rows point into it.
class Dataset {
 public:
  int64_t size() const { return std::ssize(row_starts_); }
  Row row(int64_t index) const;
  // Tokens in the longest row, and in all rows.
  int64_t longest_row() const { return longest_row_; }
  int64_t total_tokens() const { return total_tokens_; }
  // Counts the rows by the tokens in their first sequence, which is the one that max_length bounds.
  const std::map<int64_t, int64_t>& rows_by_length() const { return rows_by_length_; }
  // The rows at these indices, in this order.
  Dataset subset(std::span<const int64_t> indices) const;

 private:
  friend class TokenFile;

  void append(size_t start, const Row& row);

  std::shared_ptr<const void> mapping_;
  std::span<const std::byte> rows_;
  std::vector<size_t> row_starts_;  // in rows_
  int64_t longest_row_ = 0;
  int64_t total_tokens_ = 0;
  std::map<int64_t, int64_t> rows_by_length_;
};

}  // namespace ringtune
