#pragma once

#include <array>
#include <string>

#include "core/data/columns.h"
#include "core/data/label_name.h"

// Columns beside a row's text to which the usual formats give a meaning. `place` is the row's "file:line".
namespace ringtune {

// The columns that only a chat template can put into a prompt. Null where the row has none.
struct ChatColumns {
  // A column that is already chosen for the row's text is never taken for one of these.
  ChatColumns(const Record& record, const ColumnChoice& choice);

  std::array<const Cell*, 4> all() const { return {system, history, tools, template_arguments}; }
  const Cell* first_filled() const;

  const Cell* system;
  const Cell* history;
  const Cell* tools;
  const Cell* template_arguments;
};

// Rejects a row that says something which would go unused: media, a token mask, or a context.
void reject_unused_columns(const Record& record, const ColumnChoice& choice, const std::string& place);

// False for an answer that the row's weight, or ignored_labels, leaves out. Rejects a preference.
bool is_answer_wanted(const Record& record, const ColumnChoice& choice, const LabelReader& labels,
                      const std::string& place);

}  // namespace ringtune
