#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/data/row_encoder.h"
#include "core/data/store/token_file.h"
#include "core/data/text_row_reader.h"

namespace ringtune {

// Counts what became of the rows, and puts it into words.
class Tally {
 public:
  Tally(EncodingRules rules, TokenId eos_id, TokenId end_of_turn)
      : rules_(std::move(rules)), eos_id_(eos_id), end_of_turn_(end_of_turn) {}

  void add(const EncodedRow& row, const PlacedRow& source);
  // Counts a chat that gave several rows.
  void add_split_chat(int64_t rows);
  // Adds the classes that a file's metadata names, even those without rows.
  void add_class_names(const PlacedRow& source);
  // Counts the label of a row that is kept, and gives its index among labels().
  int64_t add_label(const PlacedRow& source);

  int64_t rows_read() const { return rows_read_; }
  int64_t rows_kept() const { return rows_kept_; }
  int64_t rows_that_teach_eos() const { return rows_that_teach_eos_; }
  int64_t chat_rows() const { return chat_rows_; }
  const std::vector<StoredLabel>& labels() const { return labels_; }
  // The form in which a plain prompt is one that training has seen.
  PromptStyle::Form prompt_form() const;
  // The system message that all chats begin with. Empty if they differ.
  std::string system_prompt() const { return system_prompt_.value_or(""); }
  // The label that shows a header to have been read as a row. Null when there is none.
  const StoredLabel* label_of_a_header() const;
  // "12 rows, 340 tokens (200 trained), the longest row 51, EOS taught by 12"
  std::string totals() const;
  // One warning for each kind of remark, placed at the first row that earned it.
  std::vector<Note> warnings() const;

 private:
  struct Count {
    int64_t first_file = 0;
    int64_t first_line = 0;
    int64_t rows = 0;
  };

  int64_t index_of_label(const std::string& name, const PlacedRow& source);

  EncodingRules rules_;
  TokenId eos_id_;
  TokenId end_of_turn_;
  std::map<Remark, Count> remarks_;
  std::vector<StoredLabel> labels_;
  std::unordered_map<std::string, int64_t> label_indices_;
  std::map<int64_t, int64_t> first_rows_of_label_;  // rows that may be headers
  std::set<PromptStyle::Form> prompt_forms_;
  std::optional<std::string> system_prompt_;
  int64_t split_chats_ = 0;
  int64_t rows_of_split_chats_ = 0;
  int64_t rows_left_out_ = 0;
  int64_t rows_read_ = 0;
  int64_t rows_kept_ = 0;
  int64_t rows_that_teach_eos_ = 0;
  int64_t chat_rows_ = 0;
  int64_t tokens_ = 0;
  int64_t trained_tokens_ = 0;
  int64_t longest_row_ = 0;
};

}  // namespace ringtune
