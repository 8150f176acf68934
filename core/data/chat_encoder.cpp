#include "core/data/chat_encoder.h"

#include <algorithm>

#include "core/chat/jinja/strings.h"
#include "core/chat/speakers.h"
#include "core/data/answer_tokens.h"
#include "core/support/error.h"
#include "core/text/token_ranges.h"

namespace ringtune {
namespace {

using chat::Conversation;
using chat::Rendering;
using chat::Span;

chat::ChatFormat format_of(const ChatSource& source, const Eos& eos) {
  if (source.text.empty()) {
    reject(
        "the row is a chat, but the model has no chat template. Use the model's instruction-tuned version, "
        "or set chat_template to a Jinja file or to the folder of a model that has one.");
  }
  chat::Variables tokens(source.special_tokens.begin(), source.special_tokens.end());
  tokens["eos_token"] = eos.token;
  try {
    return {source.text, std::move(tokens)};
  } catch (const chat::Fault& cause) {
    reject("the chat template in {} cannot be used: {}. Correct it, or set chat_template to another.",
           source.place, cause.what());
  }
}

// The first special token after an answer's content. It need not be the tokenizer's EOS.
std::optional<Eos> end_of_turn_in(const chat::ChatFormat& format, const Tokenizer& tokenizer,
                                  const Eos& eos) {
  const std::vector<TokenId> ids = tokenizer.encode(format.sample(), false);
  const std::vector<TokenRange> ranges = token_ranges(tokenizer, format.sample(), ids);
  for (size_t i = 0; i < ids.size(); ++i) {
    const bool is_special = tokenizer.is_added(ids[i]) && tokenizer.decode({&ids[i], 1}, true).empty();
    if (ranges[i].begin >= format.end_of_sample_answer() && (ids[i] == eos.id || is_special))
      return Eos{tokenizer.token_of(ids[i]).value_or(""), ids[i]};
  }
  return std::nullopt;
}

// Calls `action` with the index of each token that overlaps a span, and that span.
void for_each_overlap(std::span<const TokenRange> ranges, std::span<const Span> spans, const auto& action) {
  auto span = spans.begin();
  for (size_t i = 0; i < ranges.size(); ++i) {
    while (span != spans.end() && span->end <= ranges[i].begin) ++span;
    if (span != spans.end() && ranges[i].end > span->begin) action(i, *span);
  }
}

// Trains every token that overlaps a target.
std::vector<uint8_t> flags_for(const ChatText& text, std::span<const TokenRange> ranges,
                               const std::string& place) {
  std::vector<uint8_t> trained(ranges.size());
  for_each_overlap(ranges, text.targets, [&](size_t i, Span span) {
    trained[i] = 1;
    if (ranges[i].is_exact || (ranges[i].begin >= span.begin && ranges[i].end <= span.end)) return;
    reject(
        "{}: the tokenizer changes the text on both sides of an answer's edge, so the other turn would be "
        "trained on too. Save the data in Unicode's form NFC.",
        place);
  });
  for_each_overlap(ranges, text.barred, [&](size_t i, Span span) {
    const size_t begin = std::max(span.begin, ranges[i].begin);
    const std::string_view shared =
        std::string_view(text.text).substr(begin, std::min(span.end, ranges[i].end) - begin);
    if (trained[i] != 0 && !chat::stripped(shared).empty())
      chat::fault("one token joins a message that is not to be trained on with one that is");
  });
  return trained;
}

}  // namespace

ChatEncoder::ChatEncoder(const Tokenizer& tokenizer, EncodingRules rules, const Eos& eos)
    : tokenizer_(tokenizer), rules_(std::move(rules)), eos_(eos), format_(format_of(rules_.chat, eos)) {
  const std::optional<Eos> found = end_of_turn_in(format_, tokenizer, eos);
  end_of_turn_ = found.value_or(eos);
  template_ends_turns_ = found.has_value();
}

// Some tokenizers split white space differently at a text's end and before a word. An answer will follow, so
// the prompt is tokenised with a letter after it. No BOS is added, since the template writes its own.
std::vector<TokenId> ChatEncoder::ids_of_prompt(const std::string& prompt) const {
  std::vector<TokenId> ids = tokenizer_.encode(prompt + 'x', false);
  if (ids.empty() || tokenizer_.token_of(ids.back()) != "x") return tokenizer_.encode(prompt, false);
  ids.pop_back();
  return ids;
}

EncodedRow ChatEncoder::for_prediction(const ChatRow& row) const {
  Conversation chat = format_.adapted(row.conversation);
  if (!chat.messages.empty() && chat::is_answer(chat.messages.back())) chat.messages.pop_back();
  if (chat.messages.empty()) return {.sequences = {{}}};
  const Rendering prompt = format_.prompt(chat);
  format_.require_context_in(prompt.text, chat, true);
  chat::require_distinct_speakers(format_, chat);
  EncodedRow encoded{.sequences = {{ids_of_prompt(prompt.text)}}};
  auto& [ids, trained] = encoded.sequences.front();
  trained.resize(ids.size());
  encoded.prompt_tokens = std::ssize(ids);
  if (prompt.used_date) encoded.remarks.push_back(Remark::kTemplateUsesDate);
  return encoded;
}

EncodedRow ChatEncoder::for_training(const ChatText& text, const std::string& place) const {
  EncodedRow encoded{.sequences = {{tokenizer_.encode(text.text, false)}}, .answer = text.last_answer};
  auto& [ids, trained] = encoded.sequences.front();
  const std::string_view whole = text.text;
  if (text.prompt_end) {
    const std::vector<TokenId> prompt = ids_of_prompt(text.text.substr(0, *text.prompt_end));
    ids = ids_that_follow(prompt, std::move(ids), whole.substr(*text.prompt_end), tokenizer_);
    encoded.prompt_tokens = std::ssize(prompt);
  }
  const std::vector<TokenRange> ranges = token_ranges(tokenizer_, whole, ids);
  trained = flags_for(text, ranges, place);
  for (const Span& target : text.targets)
    require_known_characters(chat::part_of(whole, target), tokenizer_, place);
  if (!text.prompt_end) {
    encoded.prompt_tokens = std::ranges::count_if(
        ranges, [&](const TokenRange& range) { return range.end <= text.last_answer_begin; });
  }
  if (text.used_date) encoded.remarks.push_back(Remark::kTemplateUsesDate);
  if (!template_ends_turns_ && text.ends_with_answer && !ids.empty() && ids.back() != eos_.id) {
    ids.push_back(eos_.id);
    const bool is_barred =
        !text.barred.empty() && (text.targets.empty() || text.barred.back().end > text.targets.back().end);
    trained.push_back(text.targets.empty() || is_barred ? 0 : 1);
    encoded.remarks.push_back(Remark::kTemplateEndsNoTurn);
  }
  return encoded;
}

std::vector<EncodedRow> ChatEncoder::encode(const ChatRow& row, const std::string& place) const {
  const chat::Items& messages = row.conversation.messages;
  if (messages.empty()) return {{.sequences = {{}}}};
  try {
    if (rules_.request.lacks_answers()) return {for_prediction(row)};
    std::vector<EncodedRow> rows;
    for (const ChatText& text :
         texts_to_train(row, {format_, end_of_turn_.token, eos_.token, rules_.completion_only_loss,
                              rules_.assistant_only_loss}))
      rows.push_back(for_training(text, place));
    const chat::Value& last = messages.back();
    if (chat::is_answer(last) && chat::stripped(chat::content_of(last)).empty() &&
        chat::tool_calls_of(last).empty() && !chat::Answer(last).has_reasoning())
      rows.back().remarks.push_back(Remark::kEmptyAnswer);
    return rows;
  } catch (const chat::Fault& cause) {
    reject(
        "{}: the chat template in {} fails on this row: {}. Correct the row, or set chat_template to "
        "another.",
        place, rules_.chat.place, cause.what());
  }
}

}  // namespace ringtune
