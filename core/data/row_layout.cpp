#include "core/data/row_layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/data/derived_cells.h"
#include "core/data/label_set.h"
#include "core/data/preference_chats.h"
#include "core/data/preference_columns.h"
#include "core/data/prompt_template.h"
#include "core/data/read/json_cells.h"
#include "core/support/error.h"
#include "core/support/numbers.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

const Cell* only_cell(const Record& record, const std::string& column, const std::string& place) {
  const Cell* cell = record.find(column);
  if (cell == nullptr) reject_missing_column(record.columns(), column, place);
  if (std::ranges::count(record.cells, cell->column, &Cell::column) > 1) {
    reject("{}: the row has \"{}\" twice. Keep one.", place, cell->column);
  }
  return cell;
}

std::string text_of(const Record& record, const std::string& column, const std::string& place) {
  const Cell* cell = only_cell(record, column, place);
  if (!cell->is_text()) {
    constexpr std::array kKindNames{"text",          "text",   "null",     "a number",
                                    "true or false", "a list", "an object"};
    const bool is_chat = cell->kind == Cell::Kind::kList && cell->text.starts_with("[{");
    reject("{}: \"{}\" is {}, but must be a string. {}", place, cell->column,
           kKindNames[static_cast<size_t>(cell->kind)],
           is_chat ? "If it is a chat, name it with messages_column, and train a decoder on it."
                   : "Write it as one text in quotes, or remove the row.");
  }
  return cell->text;
}

// Alpaca's input may be null or missing.
std::string context_of(const Record& record, const ColumnChoice& choice, const std::string& place) {
  const Cell* cell = choice.kind == ColumnChoice::Kind::kAlpaca ? record.find(choice.second_input) : nullptr;
  return cell != nullptr && cell->kind != Cell::Kind::kNull ? text_of(record, choice.second_input, place)
                                                            : "";
}

// The prompts of Stanford Alpaca, word for word: models tuned on this shape are prompted with them.
std::string alpaca_prompt(std::string_view instruction, std::string_view input) {
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately completes the "
      "request."
      "\n\n### Instruction:\n{}{}{}\n\n### Response:\n",
      input.empty() ? "" : ", paired with an input that provides further context", instruction,
      input.empty() ? "" : "\n\n### Input:\n", input);
}

std::string_view name_of(const ColumnChoice& choice) {
  if (choice.is_preference()) return choice.verdict.empty() ? "pairs" : "answers with verdicts";
  const bool has_output = !choice.output.empty();
  switch (choice.kind) {
    case ColumnChoice::Kind::kText:
      return "text";
    case ColumnChoice::Kind::kPromptCompletion:
      return has_output ? "prompt and completion" : "prompt";
    case ColumnChoice::Kind::kMessages:
      return "chat";
    case ColumnChoice::Kind::kAlpaca:
      return "Alpaca";
    case ColumnChoice::Kind::kSourceTarget:
      return has_output ? "source and target" : "source";
    case ColumnChoice::Kind::kLabelled:
      if (choice.second_input.empty()) return has_output ? "text and label" : "text";
      return has_output ? "text pair and label" : "text pair";
  }
  return "";
}

float margin_in(const Cell& cell, const std::string& place) {
  const std::optional<float> margin = parse_exactly<float>(trimmed(cell.text));
  if (!margin || !std::isfinite(*margin))
    reject(
        R"({}: "{}" is "{:.40}", but must be a number such as 0.5. Correct the row, or rename the column.)",
        place, cell.column, cell.text);
  return *margin;
}

std::vector<std::string> as_spelt_in(const std::vector<std::string>& columns, std::vector<std::string> names,
                                     const std::string& place) {
  for (std::string& name : names) {
    const std::optional<size_t> index = find_column(columns, name);
    if (!index) reject_missing_column(columns, name, place);
    name = columns[*index];
  }
  return names;
}

bool has_messages(const Record& record, const std::string& column, const std::string& place) {
  return !column.empty() && holds_messages(*only_cell(record, column, place));
}

std::vector<std::string> columns_to_join(const DataOptions& options) {
  return options.prompt_template.empty() ? joined_columns(options)
                                         : template_columns(options.prompt_template);
}

// To predict, a pair without a prompt column must be two chats, whose last messages are then left out.
void require_chats_in_pair(const Record& record, const ColumnChoice& choice, const std::string& place) {
  if (!choice.is_chosen_chat) return;
  const Cell& cell = *only_cell(record, choice.input, place);
  if (!cell.is_empty() && !holds_messages(cell) && !cell.text.starts_with('['))
    reject("{}: the row has answers, but no prompt to answer. Name its column with prompt_column.", place);
}

}  // namespace

RowLayout::RowLayout(const Record& first, const RecordReader& reader, const DataOptions& options,
                     const DataRequest& request, const std::string& place)
    : columns_(first.columns()),
      joined_columns_(columns_to_join(options)),
      listed_labels_(options.labels),
      choice_(choose_columns(columns_, options, request, place)),
      labels_(options, choice_.kind == ColumnChoice::Kind::kLabelled ? reader.class_names(choice_.output)
                                                                     : std::vector<std::string>()),
      schema_(request.rows),
      predicts_(request.lacks_answers()) {
  if (request.role == DataRole::kPredict) {
    keep(options.keep_columns, place);
    choice_.rejected.clear();
    require_chats_in_pair(first, choice_, place);
  }
  has_margins_ = schema_.scores_whole_texts && !choice_.rejected.empty() && first.find("margin") != nullptr;
  if (!predicts_) label_columns_ = as_spelt_in(columns_, options.label_columns, place);
  if (!options.prompt_template.empty()) choice_.in_template = joined_columns_;
  for (const Cell* cell : ChatColumns(first, choice_).all()) {
    if (cell != nullptr) chat_columns_.push_back(cell->column);
  }
  is_chat_ = choice_.kind == ColumnChoice::Kind::kMessages ||
             ((choice_.kind == ColumnChoice::Kind::kPromptCompletion || choice_.is_preference()) &&
              (has_messages(first, choice_.input, place) || has_messages(first, choice_.output, place)));
  if (is_chat_ || choice_.kind == ColumnChoice::Kind::kLabelled ||
      (choice_.kind == ColumnChoice::Kind::kText && !predicts_))
    return;
  if (choice_.input.empty()) {
    if (options.as_chat.value_or(false))
      reject("{}: as_chat needs a prompt beside the answers. Name its column with prompt_column.", place);
    return;
  }

  const PromptStyle::Form form = request.prompts.form;
  can_be_chat_ = may_be_chat(request.rows.format) && options.as_chat.value_or(true);
  is_chat_ = can_be_chat_ && options.as_chat.value_or(form == PromptStyle::Form::kChat);
  takes_alpaca_prompt_ =
      choice_.kind == ColumnChoice::Kind::kAlpaca || (form == PromptStyle::Form::kAlpaca && !options.as_chat);
  if (is_chat_ && form == PromptStyle::Form::kChat) system_prompt_ = request.prompts.system_prompt;
}

bool RowLayout::become_chat_for(const Record& record) {
  is_chat_ = ChatColumns(record, choice_).first_filled() != nullptr;
  return is_chat_;
}

ChatRow RowLayout::chat_row(const Record& record, const std::string& column, const std::string& place) const {
  const ChatColumns sides(record, choice_);
  ChatCells cells{.system = sides.system,
                  .history = sides.history,
                  .tools = sides.tools,
                  .template_arguments = sides.template_arguments,
                  .is_padded = record.is_padded};
  if (!choice_.input.empty())
    (choice_.kind == ColumnChoice::Kind::kMessages ? cells.messages : cells.prompt) =
        only_cell(record, choice_.input, place);
  if (!column.empty()) cells.completion = only_cell(record, column, place);
  Cell prompt;
  if (can_be_chat_ || choice_.kind == ColumnChoice::Kind::kAlpaca) {
    // LLaMA-Factory and ms-swift join an instruction and its input in this way.
    const std::string context = context_of(record, choice_, place);
    prompt = {choice_.input, Cell::Kind::kText,
              text_of(record, choice_.input, place) + (context.empty() ? "" : "\n" + context)};
    cells.prompt = &prompt;
    if (can_be_chat_ && cells.completion != nullptr) text_of(record, column, place);
  }
  const Cell system{"system", Cell::Kind::kText, system_prompt_};
  if (cells.system == nullptr || cells.system->is_empty()) cells.system = &system;
  return is_preference(schema_.format) ? read_answered_chat(cells, place) : read_chat_row(cells, place);
}

TextRow RowLayout::answered(const Record& record, const std::string& column, const std::string& place) const {
  if (is_chat_)
    return {.chat = chat_row(record, column, place),
            .prompt_form = PromptStyle::Form::kChat,
            .was_plain = can_be_chat_};
  if (const Cell* cell =
          choice_.kind == ColumnChoice::Kind::kText ? nullptr : ChatColumns(record, choice_).first_filled()) {
    reject(R"({}: "{}" has a place only in a chat. {}, or remove that column.)", place, cell->column,
           can_be_chat_ ? "Set as_chat to put all rows as chats" : "Train a decoder with as_chat");
  }
  TextRow row;
  if (!choice_.input.empty()) {
    const std::string prompt = text_of(record, choice_.input, place);
    row.input = takes_alpaca_prompt_ ? alpaca_prompt(prompt, context_of(record, choice_, place)) : prompt;
    row.prompt_form = takes_alpaca_prompt_ ? PromptStyle::Form::kAlpaca : PromptStyle::Form::kPlain;
  }
  if (!column.empty()) row.output = text_of(record, column, place);
  return row;
}

TextRow RowLayout::preference_row(const Record& record, const std::string& place) const {
  TextRow row = answered(record, choice_.output, place);
  if (!choice_.verdict.empty()) {
    const Cell& cell = *only_cell(record, choice_.verdict, place);
    if (labels_.ignores(cell)) return {.is_left_out = true};
    const std::optional<bool> is_good = verdict_in(cell);
    if (!is_good)
      reject(
          R"({}: "{}" is "{:.40}", but must be true for a good answer or false for a bad one. Correct the row, or add that to ignored_labels.)",
          place, cell.column, cell.text);
    row.value = *is_good ? 1 : -1;
  }
  if (has_margins_) row.value = margin_in(*only_cell(record, "margin", place), place);
  if (choice_.rejected.empty()) {
    if (row.chat) mark_prompt(*row.chat, nullptr, place);
    return row;
  }

  // In ms-swift's rows, a whole chat has a text beside it that replaces its last answer.
  const Cell& other = *only_cell(record, choice_.rejected, place);
  const bool is_last_answer = choice_.input.empty() && other.is_text() && !holds_messages(other);
  TextRow rejected = row.chat && is_last_answer ? TextRow{.chat = with_last_answer(*row.chat, other, place)}
                                                : answered(record, choice_.rejected, place);
  if (row.chat && rejected.chat) mark_prompt(*row.chat, &*rejected.chat, place);
  row.rejected = std::make_shared<const TextRow>(std::move(rejected));
  return row;
}

void RowLayout::keep(const std::vector<std::string>& wanted, const std::string& place) {
  for (const std::string& name : wanted) {
    const std::optional<size_t> index = find_column(columns_, name);
    if (!index) {
      reject("{}: keep_columns names \"{}\", which the row lacks (its columns: {}). Correct the option.",
             place, name, column_list(columns_));
    }
    const std::string& column = columns_[*index];
    if (std::ranges::count(kept_, column, &KeptColumn::column) == 0) kept_.push_back({column, column});
  }
  for (KeptColumn& kept : kept_) {
    // These keys are predict's own.
    if (kept.key != "label" && kept.key != "scores" && kept.key != "text" && kept.key != schema_.answer_key)
      continue;
    while (std::ranges::count(kept_, kept.key, &KeptColumn::column) > 0) kept.key = "input_" + kept.key;
  }
}

std::string RowLayout::kept_json(const Record& record, const std::string& place) const {
  std::string json;
  for (const auto& [column, key] : kept_) {
    const Cell* cell = only_cell(record, column, place);
    json += fmt::format("{}{}:{}", json.empty() ? '{' : ',', json_string(key),
                        cell->is_text() ? json_string(cell->text) : cell->text);
  }
  return json.empty() ? json : json + '}';
}

std::optional<std::string> RowLayout::label_in(const Record& record, const std::string& place) const {
  if (label_columns_.empty()) {
    const Cell& cell = *only_cell(record, choice_.output, place);
    return schema_.has_label_sets ? label_set_in(cell, labels_, listed_labels_, place)
                                  : labels_.name_in(cell, place);
  }
  std::set<std::string> ticked;
  for (const std::string& column : label_columns_) {
    const Cell& cell = *only_cell(record, column, place);
    if (labels_.ignores(cell)) return std::nullopt;
    if (is_ticked(cell, place)) ticked.insert(column);
  }
  return as_label_set(ticked);
}

std::string RowLayout::description() const {
  std::vector<std::string> used{choice_.input,    choice_.second_input, choice_.output,
                                choice_.rejected, choice_.verdict,      has_margins_ ? "margin" : ""};
  std::erase(used, "");
  if (is_chat_) used.insert(used.end(), chat_columns_.begin(), chat_columns_.end());
  used.insert(used.end(), label_columns_.begin(), label_columns_.end());
  std::vector<std::string> unused = columns_;
  if (choice_.input.starts_with(kTranslationPrefix)) std::erase(unused, "translation");
  std::erase_if(unused, [&](const std::string& column) {
    const auto is_column = [&](const std::string& name) {
      const std::optional<size_t> index = find_column(columns_, name);
      return index && columns_[*index] == column;
    };
    return std::ranges::any_of(used, is_column) || std::ranges::any_of(joined_columns_, is_column) ||
           std::ranges::any_of(kept_, is_column, &KeptColumn::column);
  });
  return fmt::format("{}{} (column{} {}{})",
                     is_chat_ && choice_.kind != ColumnChoice::Kind::kMessages ? "chat " : "",
                     name_of(choice_), used.size() > 1 ? "s" : "", fmt::join(used, ", "),
                     unused.empty() ? "" : "; not used: " + column_list(unused));
}

TextRow RowLayout::text_row(const Record& record, const std::string& place) const {
  std::string kept = kept_json(record, place);
  TextRow row = unkept_row(record, place);
  row.kept = std::move(kept);
  return row;
}

TextRow RowLayout::unkept_row(const Record& record, const std::string& place) const {
  const auto text = [&](const std::string& column) { return text_of(record, column, place); };
  if (choice_.kind == ColumnChoice::Kind::kLabelled) {
    TextRow row;
    if (!predicts_ && schema_.read_value != nullptr) {
      const Cell& cell = *only_cell(record, choice_.output, place);
      if (labels_.ignores(cell)) return {.is_left_out = true};
      row.value = schema_.read_value(cell, place);
    } else if (!predicts_) {
      const std::optional<std::string> label = label_in(record, place);
      if (!label) return {.is_left_out = true};
      row.output = *label;
    }
    row.input = text(choice_.input);
    if (!choice_.second_input.empty()) row.second_input = text(choice_.second_input);
    return row;
  }

  reject_unused_columns(record, choice_, place);
  if (choice_.kind == ColumnChoice::Kind::kText && !predicts_) return {.output = text(choice_.input)};
  // A reward model scores any answer that it is given.
  const bool is_trained = !predicts_ && (choice_.is_preference() || !schema_.scores_whole_texts);
  if (is_trained && !is_answer_wanted(record, choice_, labels_, place)) return {.is_left_out = true};
  return is_preference(schema_.format) ? preference_row(record, place)
                                       : answered(record, choice_.output, place);
}

}  // namespace ringtune
