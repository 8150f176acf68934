#include "core/data/row_encoder.h"

#include <algorithm>
#include <utility>

#include "core/data/answer_tokens.h"
#include "core/data/chat_encoder.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

using Ids = std::vector<TokenId>;

bool starts_with(std::span<const TokenId> ids, std::span<const TokenId> start) {
  return std::ranges::mismatch(ids, start).in2 == start.end();
}

EncodedRow dropped(Remark reason) { return {.remarks = {reason}}; }

template <class T>
void cut_to(int64_t length, Truncation truncation, std::vector<T>& items) {
  if (std::ssize(items) <= length) return;
  if (truncation == Truncation::kKeepEnd) items.erase(items.begin(), items.end() - length);
  items.resize(length);
}

// The tokenizers library's "longest first": the shorter text loses nothing until it has half of the room. An
// odd token goes to the longer text, or to the second of two equal ones.
void cut_pair_to(int64_t room, Truncation truncation, Ids& first, Ids& second) {
  Ids& shorter = first.size() > second.size() ? second : first;
  Ids& longer = first.size() > second.size() ? first : second;
  cut_to(room / 2, truncation, shorter);
  cut_to(room - std::ssize(shorter), truncation, longer);
}

int64_t size_of(const TokenFrame& frame) {
  return std::ssize(frame.before) + std::ssize(frame.between) + std::ssize(frame.after);
}

Ids framed(const TokenFrame& frame, const Ids& first, const Ids& second = {}) {
  Ids ids;
  for (const Ids* part : {&frame.before, &first, &frame.between, &second, &frame.after})
    ids.insert(ids.end(), part->begin(), part->end());
  return ids;
}

EncodedSequence sequence_of(Ids ids, bool trained) {
  std::vector<uint8_t> flags(ids.size(), trained ? 1 : 0);
  return {std::move(ids), std::move(flags)};
}

// In a chat without an answer, such a role is probably the assistant's.
void reject_unknown_roles(const ChatRow& row, const std::string& place) {
  const chat::Items& messages = row.conversation.messages;
  if (std::ranges::any_of(messages, chat::is_answer)) return;
  for (const chat::Value& message : messages) {
    const std::string_view role = chat::role_of(message);
    if (role == "system" || role == "developer" || role == "user" || role == "tool") continue;
    reject(
        R"({}: the chat has the role "{:.40}", and no assistant's turn to train on. Call the answers' role "assistant".)",
        place, role);
  }
}

}  // namespace

bool EncodedSequence::teaches(TokenId id) const {
  for (size_t i = ids.size(); i-- > 0;) {
    if (ids[i] == id && trained[i] != 0) return true;
  }
  return false;
}

RowEncoder::RowEncoder(const TextModel& model, EncodingRules rules)
    : tokenizer_(model.tokenizer_json, model.tokenizer_config),
      model_(model),
      rules_(std::move(rules)),
      eos_(rules_.eos ? resolve_eos(*rules_.eos, tokenizer_) : Eos()) {
  try {
    chat_ = std::make_shared<const ChatEncoder>(tokenizer_, rules_, eos_);
  } catch (const Error& error) {
    why_no_chat_ = error.what();
  }
}

TokenId RowEncoder::end_of_turn() const { return chat_ ? chat_->end_of_turn() : eos_.id; }

void RowEncoder::check_ids(const Ids& ids, const std::string& place) const {
  for (const TokenId id : ids) {
    if (id >= 0 && id < rules_.embedding_rows) continue;
    reject(
        "{}: the token \"{}\" has id {}, but the model's embedding table has only {} rows. Use the tokenizer "
        "that belongs to this model, or {}.",
        place, tokenizer_.token_of(id).value_or(""), id, rules_.embedding_rows,
        id == eos_.id ? "set eos_token to another token" : "take that token out of the data");
  }
}

// What a post-processor would append is left out: it would double the EOS, and lengthen a prompt's mask.
// A text that spells out its BOS gets no second one.
Ids RowEncoder::with_start(std::string_view text) const {
  const Ids& start = tokenizer_.single_frame().before;
  Ids ids = tokenizer_.encode(text, false);
  if (start.empty() || (start.front() != eos_.id && starts_with(ids, start))) return ids;
  return framed({.before = start}, ids);
}

// A first token is never a target, so one must precede the answer. EOS separates texts in pretraining.
Ids RowEncoder::ids_of_prompt(std::string_view prompt) const {
  const Ids ids = with_start(prompt);
  return ids.empty() ? Ids{eos_.id} : ids;
}

Ids RowEncoder::with_eos(const Ids& prompt, const TextRow& text) const {
  const auto ids_with = [&](const std::string& answer) {
    // A prompt without text has no tokens to merge with, and the answer starts the text.
    if (text.input && text.input->empty())
      return framed({.before = prompt}, tokenizer_.encode(answer, false));
    return ids_that_follow(prompt, with_start(text.input.value_or("") + answer), answer, tokenizer_);
  };
  const std::string answer =
      text.output.substr(0, text.output.size() - (text.output.ends_with(eos_.token) ? eos_.token.size() : 0));
  Ids ids = ids_with(answer + eos_.token);
  if (ids.size() > std::max(prompt.size(), tokenizer_.single_frame().before.size()) && ids.back() == eos_.id)
    return ids;
  // The EOS text was spelt in pieces or merged with its neighbour, so only its id will do.
  ids = ids_with(answer);
  ids.push_back(eos_.id);
  return ids;
}

void RowEncoder::require_room(size_t tokens, int64_t limit, const std::string& place) const {
  if (rules_.may_cut_answers || std::cmp_less_equal(tokens, limit)) return;
  reject(
      "{}: the {} has {} tokens, but the model has only {} positions. Shorten it, or set truncation to drop "
      "to leave such rows out, or to keep_start or keep_end to cut them.",
      place, rules_.request.lacks_answers() ? "prompt" : "row", tokens, limit);
}

bool RowEncoder::may_cut(size_t tokens, bool is_target, const std::string& place) const {
  if (rules_.truncation == Truncation::kError) {
    const std::string_view input =
        rules_.request.rows.format == RowFormat::kSourceAndTarget ? "source" : "row";
    reject(
        "{0}: the {1} has {2} tokens, but {3} is {4}. Raise {3}, or set truncation to keep_start, keep_end "
        "or drop.",
        place, is_target ? "target" : input, tokens, is_target ? "max_target_length" : "max_length",
        is_target ? rules_.max_target_length : rules_.max_length);
  }
  return rules_.truncation != Truncation::kDrop;
}

EncodedRow RowEncoder::causal_row(const TextRow& text, const std::string& place) const {
  const Ids prompt = text.input ? ids_of_prompt(*text.input) : Ids();
  const bool trains = !rules_.request.lacks_answers();
  EncodedRow row{.sequences = {sequence_of(trains ? with_eos(prompt, text) : prompt, trains)},
                 .prompt_tokens = std::ssize(prompt)};
  auto& [ids, trained] = row.sequences.front();
  check_ids(ids, place);
  if (text.input) require_known_characters(text.output, tokenizer_, place);
  if (trains && text.output.empty()) row.remarks.push_back(Remark::kEmptyAnswer);
  if (rules_.request.keeps_answers) row.answer = text.output;
  if (rules_.completion_only_loss) std::fill_n(trained.begin(), row.prompt_tokens, 0);
  return row;
}

std::vector<EncodedRow> RowEncoder::chat_rows(const ChatRow& chat, const std::string& place) const {
  std::vector<EncodedRow> rows = chat_->encode(chat, place);
  for (EncodedRow& row : rows) {
    const auto& [ids, trained] = row.sequences.front();
    check_ids(ids, place);
    if (ids.empty()) {
      row = dropped(Remark::kDroppedAsEmpty);
    } else if (!rules_.request.lacks_answers() && std::ranges::count(trained, 1) == 0) {
      reject_unknown_roles(chat, place);
      row = dropped(Remark::kDroppedWithoutAnswer);
    }
  }
  return rows;
}

EncodedRow RowEncoder::fitted(EncodedRow row, const TextRow& text, const std::string& place) const {
  if (row.sequences.empty()) return row;
  auto& [ids, trained] = row.sequences.front();
  if (text.input || text.chat || is_preference(rules_.request.rows.format))
    require_room(ids.size(), rules_.max_length, place);
  const TokenId eos = text.chat ? end_of_turn() : eos_.id;
  const bool taught_eos = row.sequences.front().teaches(eos);
  if (const int64_t excess = std::ssize(ids) - rules_.max_length; excess > 0) {
    if (!may_cut(ids.size(), false, place)) return dropped(Remark::kDroppedAsTooLong);
    cut_to(rules_.max_length, rules_.truncation, ids);
    cut_to(rules_.max_length, rules_.truncation, trained);
    if (rules_.truncation == Truncation::kKeepEnd) row.prompt_tokens -= excess;
    row.prompt_tokens = std::clamp<int64_t>(row.prompt_tokens, 0, rules_.max_length);
    row.remarks.push_back(Remark::kCut);
  }
  if (rules_.predicts()) return row;
  if (!rules_.is_joined_later) trained.front() = 0;  // nothing precedes it
  if (std::ranges::find(trained, 1) == trained.end()) return dropped(Remark::kDroppedWithoutTarget);
  if (taught_eos && !row.sequences.front().teaches(eos)) row.remarks.push_back(Remark::kTeachesNoEos);
  return row;
}

// The input, or the pair, inside the tokenizer's special tokens. Only the texts are ever cut.
EncodedRow RowEncoder::framed_row(const TextRow& text, const std::string& place) const {
  const TokenFrame frame =
      model_.source_frame.value_or(text.second_input ? tokenizer_.pair_frame() : tokenizer_.single_frame());
  Ids first = text.input ? tokenizer_.encode(rules_.source_prefix + *text.input, false) : Ids();
  Ids second = text.second_input ? tokenizer_.encode(*text.second_input, false) : Ids();
  const Ids whole = framed(frame, first, second);
  if (whole.empty()) return dropped(Remark::kDroppedAsEmpty);
  check_ids(whole, place);

  EncodedRow row;
  if (first.empty() || (text.second_input && second.empty())) row.remarks.push_back(Remark::kEmptyInput);
  if (std::ssize(whole) > rules_.max_length) {
    const int64_t room = rules_.max_length - size_of(frame);
    if (room < (text.second_input ? 2 : 1)) {
      reject(
          "{}: max_length is {}, which leaves no room for the text beside the tokenizer's {} special tokens. "
          "Raise it.",
          place, rules_.max_length, size_of(frame));
    }
    if (!may_cut(whole.size(), false, place)) return dropped(Remark::kDroppedAsTooLong);
    cut_pair_to(room, rules_.truncation, first, second);
    row.remarks.push_back(Remark::kCut);
  }
  row.sequences.push_back(sequence_of(framed(frame, first, second), false));
  if (text.second_input && model_.takes_token_types)
    row.prompt_tokens = std::ssize(frame.before) + std::ssize(first) + std::ssize(frame.between);
  return row;
}

EncodedRow RowEncoder::seq2seq_row(const TextRow& text, const std::string& place) const {
  EncodedRow row = framed_row(text, place);
  if (rules_.predicts() || row.sequences.empty()) return row;

  TokenFrame frame = model_.target_frame.value_or(tokenizer_.single_frame());
  Ids answer = tokenizer_.encode(text.output, false);
  const bool has_eos = frame.after.empty() ? !answer.empty() && answer.back() == eos_.id
                                           : std::ranges::count(frame.after, eos_.id) > 0;
  if (!has_eos) frame.after.push_back(eos_.id);
  Ids target = framed(frame, answer);
  check_ids(target, place);
  require_known_characters(text.output, tokenizer_, place);
  require_room(target.size(), rules_.max_target_length, place);
  if (answer.empty()) row.remarks.push_back(Remark::kEmptyAnswer);
  row.answer = text.output;
  if (std::ssize(target) > rules_.max_target_length) {
    if (!may_cut(target.size(), true, place)) return dropped(Remark::kDroppedForLongTarget);
    if (rules_.truncation == Truncation::kKeepEnd) {
      cut_to(std::max<int64_t>(rules_.max_target_length - size_of(frame), 0), rules_.truncation, answer);
      target = framed(frame, answer);
    } else {
      row.remarks.push_back(Remark::kTeachesNoEos);
    }
    target.resize(rules_.max_target_length);
    row.remarks.push_back(Remark::kTargetCut);
  }
  row.sequences.push_back(sequence_of(std::move(target), true));
  return row;
}

Ids RowEncoder::encode(const Passage& passage, const std::string& place) const {
  Ids ids = passage.context.empty() ? with_start(passage.text) : ids_of(passage, tokenizer_);
  if (passage.is_last && (ids.empty() || ids.back() != eos_.id)) ids.push_back(eos_.id);
  check_ids(ids, place);
  return ids;
}

std::vector<EncodedRow> RowEncoder::uncut(const TextRow& text, const std::string& place) const {
  if (!text.chat) return {causal_row(text, place)};
  if (!chat_) {
    reject("{}: {}{}", place, why_no_chat_,
           text.was_plain
               ? R"( The row is a chat because of as_chat, or of a column such as "system" or "history".)"
               : "");
  }
  return chat_rows(*text.chat, place);
}

std::vector<EncodedRow> RowEncoder::encode(const TextRow& text, const std::string& place) const {
  if (text.is_left_out) return {EncodedRow()};
  if (rules_.request.rows.format == RowFormat::kLabelledText) return {framed_row(text, place)};
  if (rules_.request.rows.format == RowFormat::kSourceAndTarget) return {seq2seq_row(text, place)};
  std::vector<EncodedRow> rows = uncut(text, place);
  for (EncodedRow& row : rows) row = fitted(std::move(row), text, place);
  return rows;
}

}  // namespace ringtune
