#include "core/data/tally.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/support/error.h"
#include "core/support/numbers.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr size_t kMostLabels = 100'000;

// `rows` is such as "3 rows of 100, the first here".
std::string warning_for(Remark remark, const std::string& rows, const EncodingRules& rules) {
  const bool is_seq2seq = rules.request.rows.format == RowFormat::kSourceAndTarget;
  const std::string_view kept_part = rules.truncation == Truncation::kKeepEnd ? "last" : "first";
  const std::string_view dropped = rules.predicts() ? "dropped, and so not predicted," : "dropped";
  switch (remark) {
    case Remark::kCut:
      return fmt::format("{}cut to the {} {} tokens ({}). Raise max_length to keep more.",
                         is_seq2seq ? "the source is " : "", kept_part, rules.max_length, rows);
    case Remark::kTargetCut:
      return fmt::format("the target is cut to the {} {} tokens ({}). Raise max_target_length to keep more.",
                         kept_part, rules.max_target_length, rows);
    case Remark::kDroppedAsTooLong:
      return fmt::format("{} as longer than {} tokens ({}). Raise max_length to keep more.", dropped,
                         rules.max_length, rows);
    case Remark::kDroppedForLongTarget:
      return fmt::format(
          "dropped as the target is longer than {} tokens ({}). Raise max_target_length to keep more.",
          rules.max_target_length, rows);
    case Remark::kDroppedAsEmpty:
      return fmt::format("{} as the text is empty and gives no tokens ({}). Fill in or remove such rows.",
                         dropped, rows);
    case Remark::kEmptyInput:
      return fmt::format("a text is empty ({}). Remove such rows unless that is meant.", rows);
    case Remark::kDroppedWithoutTarget:
      return fmt::format(
          "dropped with no token to train on ({}). Either the text is empty, or the prompt fills "
          "max_length, {}: then raise it, or set truncation to keep_end.",
          rows, rules.max_length);
    case Remark::kTeachesNoEos:
      return fmt::format(
          "EOS is cut off, so stopping is not taught ({}). Raise {}, or set truncation to drop.", rows,
          is_seq2seq ? "max_target_length" : "max_length");
    case Remark::kEmptyAnswer:
      return fmt::format(
          "the answer is empty, so only EOS is taught ({}). Remove such rows unless that is meant.", rows);
    case Remark::kDroppedWithoutAnswer:
      return fmt::format(
          "dropped as the chat has no assistant's turn to train on ({}). Check the roles, or set "
          "assistant_only_loss to false.",
          rows);
    case Remark::kTemplateEndsNoTurn:
      return fmt::format(
          "the chat template ends no turn with a special token of this tokenizer, so EOS is added after the "
          "last answer ({}). Use a template that was made for this model.",
          rows);
    case Remark::kPromptCut:
      return fmt::format(
          "the prompt is cut to its last {} tokens ({}). Raise max_prompt_length to keep more.",
          rules.max_prompt_length.value_or(0), rows);
    case Remark::kAnswerCut:
      return fmt::format(
          "an answer is cut to its first {} tokens ({}). Raise max_completion_length to keep more.",
          rules.max_completion_length.value_or(0), rows);
    case Remark::kSameAnswers:
      return fmt::format(
          "the two answers have the same tokens, so they show no preference ({}). Remove such rows, or raise "
          "max_length if it cut off their difference.",
          rows);
    case Remark::kTemplateUsesDate:
      return fmt::format(
          "the chat template asks for today's date and gets {}, so that every rank and every resumed run has "
          "the same rows ({}). Write a date into the template to use another.",
          chat::kTemplateDate, rows);
  }
  return rows;
}

}  // namespace

void Tally::add(const EncodedRow& row, const PlacedRow& source) {
  ++rows_read_;
  rows_kept_ += row.sequences.empty() ? 0 : 1;
  rows_left_out_ += source.text.is_left_out ? 1 : 0;
  if (source.text.prompt_form) prompt_forms_.insert(*source.text.prompt_form);
  if (source.text.chat) {
    ++chat_rows_;
    const std::string_view system = source.text.chat->system_message();
    if (system_prompt_ != system) system_prompt_ = system_prompt_ ? "" : system;
  }
  if (!row.sequences.empty() && row.sequences.back().teaches(source.text.chat ? end_of_turn_ : eos_id_))
    ++rows_that_teach_eos_;
  int64_t tokens = 0;
  for (const auto& [ids, trained] : row.sequences) {
    tokens += std::ssize(ids);
    trained_tokens_ += std::ranges::count(trained, 1);
  }
  tokens_ += tokens;
  longest_row_ = std::max(longest_row_, tokens);
  for (const Remark remark : row.remarks)
    ++remarks_.try_emplace(remark, Count{source.file, source.line}).first->second.rows;
}

void Tally::add_split_chat(int64_t rows) {
  ++split_chats_;
  rows_of_split_chats_ += rows;
}

PromptStyle::Form Tally::prompt_form() const {
  if (prompt_forms_.empty() || prompt_forms_.contains(PromptStyle::Form::kPlain))
    return PromptStyle::Form::kPlain;
  return prompt_forms_.contains(PromptStyle::Form::kAlpaca) ? PromptStyle::Form::kAlpaca
                                                            : PromptStyle::Form::kChat;
}

int64_t Tally::index_of_label(const std::string& name, const PlacedRow& source) {
  const auto [entry, is_new] = label_indices_.try_emplace(name, std::ssize(labels_));
  if (is_new) labels_.push_back({{source.file, source.line, name}});
  if (labels_.size() > kMostLabels && !rules_.request.rows.has_label_sets) {
    reject("{}: there are more than {} different labels, so they are hardly classes. Check label_column.",
           source.place, kMostLabels);
  }
  return entry->second;
}

void Tally::add_class_names(const PlacedRow& source) {
  for (int64_t number = 0; number < std::ssize(source.class_names); ++number) {
    const std::string& name = source.class_names[number];
    if (name.empty()) continue;
    const int64_t index = index_of_label(name, source);
    if (labels_[index].number < 0) labels_[index].number = number;
  }
}

int64_t Tally::add_label(const PlacedRow& source) {
  const int64_t index = index_of_label(source.text.output, source);
  ++labels_[index].rows;
  if (source.may_be_header) ++first_rows_of_label_[index];
  return index;
}

// A header shows as a word among numbers, or as the only label that does not come again.
const StoredLabel* Tally::label_of_a_header() const {
  constexpr int64_t kRowsOfAClass = 5;
  for (const auto& [index, first_rows] : first_rows_of_label_) {
    const StoredLabel& own = labels_[index];
    const auto is_number = [](const StoredLabel& label) {
      return parse_exactly<int64_t>(label.first_use.text).has_value();
    };
    const auto others = std::ssize(labels_) - 1;
    if (own.rows > first_rows || others < 2 || is_number(own)) continue;
    const auto is_common = [&](const StoredLabel& label) {
      return &label != &own && label.rows >= kRowsOfAClass;
    };
    if (std::ranges::count_if(labels_, is_number) == others ||
        std::ranges::count_if(labels_, is_common) == others)
      return &own;
  }
  return nullptr;
}

std::string Tally::totals() const {
  std::string taught;
  std::string stops;
  if (rules_.has_classes()) {
    taught = ", " + count_of(std::ssize(labels_), "label");
  } else if (!rules_.predicts() && !rules_.has_labels()) {
    taught = fmt::format(" ({} trained)", trained_tokens_);
    stops = fmt::format(", EOS taught by {}", rows_that_teach_eos_);
  }
  if (rows_left_out_ > 0)
    stops += fmt::format("; {} left out by {}", count_of(rows_left_out_, "row"),
                         rules_.has_labels() ? "ignored_labels" : "weight or ignored_labels");
  if (split_chats_ > 0) {
    stops += fmt::format("; {} written as {} rows, since the template drops parts of earlier answers",
                         count_of(split_chats_, "chat"), rows_of_split_chats_);
  }
  return fmt::format("{}{}, {}{}, the longest row {}{}", count_of(rows_kept_, "row"),
                     rows_kept_ < rows_read_ ? fmt::format(" kept of {}", rows_read_) : "",
                     count_of(tokens_, "token"), taught, longest_row_, stops);
}

std::vector<Note> Tally::warnings() const {
  std::vector<Note> notes;
  for (const auto& [remark, count] : remarks_) {
    const std::string rows = fmt::format("{} of {}{}", count_of(count.rows, "row"), rows_read_,
                                         count.rows > 1 ? ", the first here" : "");
    notes.push_back({count.first_file, count.first_line, warning_for(remark, rows, rules_)});
  }
  for (const auto& [index, first_rows] : first_rows_of_label_) {
    const auto& [use, rows, number] = labels_[index];
    if (rows > first_rows) continue;
    notes.push_back(
        {use.file, use.line,
         fmt::format("only a file's first line has the label \"{}\". If that line is a header, give the "
                     "columns by name, not by position.",
                     use.text)});
  }
  return notes;
}

}  // namespace ringtune
