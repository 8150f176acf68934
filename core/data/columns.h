#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/data/prepare.h"
#include "core/data/read/column_names.h"
#include "core/data/read/records.h"

// Which columns play which part: those that the options name, or else the usual ones.
namespace ringtune {

// The column that plays each part. A name is empty when no column does.
struct ColumnChoice {
  enum class Kind { kText, kPromptCompletion, kAlpaca, kLabelled, kSourceTarget, kMessages };

  Kind kind = Kind::kText;
  std::string input;
  std::string second_input;  // of a pair, or Alpaca's "input"
  std::string output;        // the completion, target or label
  bool is_named = false;     // by the options, so the user means to leave the other columns out
  // A preference row has one of these two. Without a prompt's column, its `input` is empty.
  std::string rejected;
  std::string verdict;
  std::vector<std::string> in_template;  // the columns that prompt_template has put into the input
  bool is_chosen_chat = false;           // to predict: for lack of a prompt, the input is a pair's first chat

  bool is_preference() const { return !rejected.empty() || !verdict.empty(); }
};

WantedColumns wanted_columns(const DataOptions& options, DataRole role);

[[noreturn]] void reject_missing_column(ColumnNames columns, std::string_view wanted,
                                        const std::string& place);
// `column` holds the answer that is not preferred.
[[noreturn]] void reject_preference(std::string_view column, const std::string& place);

// `place` is the "file:line" of the row that has these columns.
ColumnChoice choose_columns(ColumnNames columns, const DataOptions& options, const DataRequest& request,
                            const std::string& place);
// The format that the columns imply. In prediction they may fit several, and then it gives nothing.
std::optional<RowFormat> format_implied_by(ColumnNames columns, const DataOptions& options, DataRole role,
                                           bool is_encoder_decoder);

}  // namespace ringtune
