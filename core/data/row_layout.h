#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/data/chat_row.h"
#include "core/data/side_columns.h"
#include "core/data/store/prompt_style.h"

namespace ringtune {

// A row before it is tokenised. A row to predict has no output.
struct TextRow {
  std::optional<std::string> input;  // the prompt, source or text to classify; plain text has none
  std::optional<std::string> second_input;
  std::string output;                            // the plain text, completion or target, or the label's name
  float value = 0;                               // a label that is a number, a verdict or a margin
  std::string kept;                              // keep_columns, as a JSON object
  std::optional<ChatRow> chat;                   // instead of the input and the output
  std::optional<PromptStyle::Form> prompt_form;  // of a row that has a prompt
  bool was_plain = false;                        // its chat was made from a plain prompt
  bool is_left_out = false;                      // by its label or weight
  std::shared_ptr<const TextRow> rejected;       // the same prompt with the other answer of a pair

  size_t bytes() const {
    return (input ? input->size() : 0) + (second_input ? second_input->size() : 0) + output.size() +
           kept.size() + (chat ? chat->bytes() : 0) + (rejected ? rejected->bytes() : 0);
  }
};

// How the records of a file become text rows. Its first record decides. `place` is a record's "file:line".
class RowLayout {
 public:
  RowLayout(const Record& first, const RecordReader& reader, const DataOptions& options,
            const DataRequest& request, const std::string& place);

  // Plain prompts become chats if any row of the file fills in a column that only a chat has.
  bool may_become_chat() const { return can_be_chat_ && !is_chat_ && !chat_columns_.empty(); }
  // Switches the file to chats if this row fills in such a column, and returns whether it did.
  bool become_chat_for(const Record& record);
  const std::vector<std::string>& class_names() const {
    return label_columns_.empty() ? labels_.class_names() : label_columns_;
  }

  TextRow text_row(const Record& record, const std::string& place) const;
  // "Alpaca (columns instruction, input, output; not used: id)"
  std::string description() const;

 private:
  struct KeptColumn {
    std::string column;
    std::string key;  // in predict's output
  };

  void keep(const std::vector<std::string>& wanted, const std::string& place);
  // The prompt with the answer in this column, if one is named.
  TextRow answered(const Record& record, const std::string& column, const std::string& place) const;
  ChatRow chat_row(const Record& record, const std::string& column, const std::string& place) const;
  TextRow preference_row(const Record& record, const std::string& place) const;
  TextRow unkept_row(const Record& record, const std::string& place) const;
  // Nothing for a row that is left out.
  std::optional<std::string> label_in(const Record& record, const std::string& place) const;
  std::string kept_json(const Record& record, const std::string& place) const;

  std::vector<std::string> columns_;
  std::vector<std::string> chat_columns_;
  std::vector<std::string> label_columns_;
  std::vector<std::string> joined_columns_;
  std::vector<std::string> listed_labels_;
  ColumnChoice choice_;
  LabelReader labels_;
  RowSchema schema_;
  bool predicts_;  // so that its rows have no answers
  bool has_margins_ = false;
  bool can_be_chat_ = false;  // its prompts are plain, and as_chat allows it
  bool takes_alpaca_prompt_ = false;
  std::string system_prompt_;  // for plain prompts that become chats
  bool is_chat_ = false;
  std::vector<KeptColumn> kept_;
};

}  // namespace ringtune
