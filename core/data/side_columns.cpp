#include "core/data/side_columns.h"

#include <algorithm>

#include "core/data/preference_columns.h"
#include "core/support/error.h"
#include "core/support/numbers.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using Spellings = std::initializer_list<std::string_view>;

// The first of them that is filled in, or else the first that the row has.
const Cell* side_cell(const Record& record, const ColumnChoice& choice, Spellings names) {
  const Cell* found = nullptr;
  for (const std::string_view name : names) {
    const Cell* cell = record.find(name);
    if (cell == nullptr || cell->column == choice.input || cell->column == choice.second_input ||
        cell->column == choice.output || cell->column == choice.rejected ||
        find_column(choice.in_template, cell->column))
      continue;
    if (!cell->is_empty()) return cell;
    if (found == nullptr) found = cell;
  }
  return found;
}

const Cell* filled_cell(const Record& record, const ColumnChoice& choice, Spellings names) {
  const Cell* cell = side_cell(record, choice, names);
  return cell != nullptr && !cell->is_empty() ? cell : nullptr;
}

}  // namespace

ChatColumns::ChatColumns(const Record& record, const ColumnChoice& choice)
    : system(side_cell(record, choice, {"system", "system_prompt"})),
      history(side_cell(record, choice, {"history"})),
      tools(side_cell(record, choice, {"tools", "functions"})),
      template_arguments(side_cell(record, choice, {"chat_template_kwargs"})) {}

const Cell* ChatColumns::first_filled() const {
  const auto cells = all();
  const auto* const filled =
      std::ranges::find_if(cells, [](const Cell* cell) { return cell != nullptr && !cell->is_empty(); });
  return filled == cells.end() ? nullptr : *filled;
}

void reject_unused_columns(const Record& record, const ColumnChoice& choice, const std::string& place) {
  if (const Cell* mask = filled_cell(record, choice, {"completion_mask", "assistant_masks"})) {
    reject(
        R"({}: "{}" marks tokens, but rows are tokenised here from their text. Write the row as a prompt and a completion or as a chat, and remove that column.)",
        place, mask->column);
  }
  if (choice.kind == ColumnChoice::Kind::kText || choice.kind == ColumnChoice::Kind::kSourceTarget) return;
  if (const Cell* media =
          filled_cell(record, choice, {"images", "image", "videos", "video", "audios", "audio"})) {
    reject(
        R"({}: the row has "{}", but images and sound are not supported. Remove such rows, or the column if the answers do not need it.)",
        place, media->column);
  }
  if (choice.is_named || choice.kind == ColumnChoice::Kind::kMessages) return;
  if (const Cell* context = filled_cell(record, choice, {"context", "input"})) {
    reject(
        R"({}: "{}" would be left out of the prompt. To keep it, join it to "{}" with prompt_template. To do without it, set prompt_column and completion_column.)",
        place, context->column, choice.input);
  }
}

bool is_answer_wanted(const Record& record, const ColumnChoice& choice, const LabelReader& labels,
                      const std::string& place) {
  if (const Cell* rejected =
          choice.is_named || choice.is_preference()
              ? nullptr
              : filled_cell(record, choice,
                            {"rejected", "rejected_response", "rejected_messages", "non_preferred_output"}))
    reject_preference(rejected->column, place);
  if (const Cell* verdict =
          choice.is_preference() ? nullptr : filled_cell(record, choice, {"kto_tag", "label"})) {
    if (labels.ignores(*verdict)) return false;
    if (verdict_in(*verdict) == false) {
      reject(
          R"({0}: "{1}" is {2}, which marks a bad answer in preference data (KTO). To learn from it, set task to kto. To train on the good answers alone, set ignored_labels to {2}. If the column means something else, rename it.)",
          place, verdict->column, spelling_key(verdict->text));
    }
  }
  const Cell* weight = filled_cell(record, choice, {"weight", "sample_weight", "loss_weight", "loss_scale"});
  const std::optional<double> number = weight != nullptr ? parse_exactly<double>(trimmed(weight->text)) : 1;
  if (number != 0 && number != 1) {
    reject(
        R"({}: "{}" is {:.40}, but a row is trained on wholly (1) or not at all (0). If the column means something else, rename it.)",
        place, weight->column, weight->text);
  }
  return number == 1;
}

}  // namespace ringtune
