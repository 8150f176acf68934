#include "core/data/chat_texts.h"

#include <algorithm>
#include <map>

#include "core/chat/last_turn.h"
#include "core/chat/speakers.h"
#include "core/data/answer_finder.h"

namespace ringtune {
namespace {

using chat::Conversation;
using chat::Fault;
using chat::fault;
using chat::part_of;
using chat::Rendering;
using chat::Span;

// Each generation prompt renders the whole chat before it again, so their number is bounded.
constexpr size_t kMostPrompts = 500;

class ChatWriter {
 public:
  ChatWriter(const ChatRow& row, const ChatRules& rules)
      : rules_(rules),
        format_(rules.format),
        chat_(format_.adapted(row.conversation)),
        marks_(row.marks),
        first_trained_(rules.completion_only_loss ? row.prompt_messages.value_or(0) : 0),
        is_pending_(marks_.size()) {
    for (size_t index = 0; index < marks_.size(); ++index) {
      const bool is_answer = chat::is_answer(chat_.messages[index]);
      const bool is_in_range = index >= first_trained_ && (is_answer || !rules.assistant_only_loss);
      if (!is_answer && !is_in_range && marks_[index] == Mark::kTrained) {
        fault(
            "message {} is marked to be trained on, but is not the assistant's. Remove the mark, or set "
            "assistant_only_loss to false",
            index + 1);
      }
      is_pending_[index] =
          is_answer && (marks_[index] == Mark::kTrained || (is_in_range && marks_[index] != Mark::kMasked));
    }
  }

  std::vector<ChatText> write() {
    std::vector<ChatText> texts{text_up_to(chat_.messages.size(), /*is_whole=*/true)};
    for (size_t end = chat_.messages.size(); end > 0; --end) {
      if (is_pending_[end - 1]) texts.push_back(text_up_to(end, /*is_whole=*/false));
    }
    const ChatText& whole = texts.front();
    // The last answer has been checked. It is left out here, since the template alone may not write it.
    format_.require_context_in(whole.text, chat_.first(chat_.messages.size() - (whole.prompt_end ? 1 : 0)),
                               whole.prompt_end.has_value());
    chat::require_distinct_speakers(format_, chat_);
    if (texts.size() > 1 && whole.targets.empty()) texts.erase(texts.begin());
    std::ranges::reverse(texts);
    return texts;
  }

 private:
  // Null where the template gives no prompt, as before a chat's first message.
  const Rendering* prompt_for(size_t index) {
    const auto [entry, is_new] = prompts_.try_emplace(index);
    if (prompts_.size() > kMostPrompts)
      fault("more than {} answers have reasoning. Split the chat", kMostPrompts);
    try {
      if (is_new && index > 0) entry->second = format_.prompt(chat_.first(index));
    } catch (const Fault&) {
      return nullptr;
    }
    return entry->second ? &*entry->second : nullptr;
  }

  // When everything is trained on, a template need not show where its answers are.
  Span extent_in(const AnswerFinder& finder, const Rendering& rendering, size_t index) const {
    try {
      return finder.extent_of(index);
    } catch (const Fault&) {
      if (rules_.assistant_only_loss) throw;
      return {0, rendering.text.size()};
    }
  }

  std::optional<chat::LastTurn> last_turn(size_t end) {
    const Rendering* prompt = is_pending_[end - 1] ? prompt_for(end - 1) : nullptr;
    if (prompt == nullptr) return std::nullopt;
    return chat::last_turn_after(
        prompt->text, format_, chat_.first(end), [&](const Conversation& chat, const Rendering& whole) {
          const Span span = extent_in(AnswerFinder(rules_, chat, whole), whole, end - 1);
          return span.begin > 0 || whole.text.starts_with(prompt->text) ? span : Span{};
        });
  }

  // What trains the answer at `index` where it stands. Nothing when it needs a text of its own.
  std::optional<Spans> spans_in_place(const AnswerFinder& finder, const Rendering& rendering, size_t index) {
    const chat::Value& message = chat_.messages[index];
    const Span extent = extent_in(finder, rendering, index);
    if (!chat::holds_answer(part_of(rendering.text, extent), message)) return std::nullopt;
    const chat::Answer answer(message);
    const bool is_only_text = answer.has_tags && !format_.thinks_in_tags();
    if (const Rendering* prompt = answer.has_reasoning() && !is_only_text ? prompt_for(index) : nullptr) {
      chat::require_room_for_reasoning(format_, prompt->text, message);
      if (!rendering.text.starts_with(prompt->text) || prompt->text.size() > extent.end) return std::nullopt;
      return Spans{{prompt->text.size(), extent.end}};
    }
    if (extent.size() == rendering.text.size()) return Spans{extent};
    const Spans spans = finder.spans_of(index);
    std::string written;
    for (const Span& span : spans) written += part_of(rendering.text, span);
    return spans.size() == 1 || chat::holds_answer(written, message) ? std::optional(spans) : std::nullopt;
  }

  [[noreturn]] void refuse(std::string_view written, size_t index) const {
    const chat::Value& message = chat_.messages[index];
    const std::optional<chat::AnswerPart> part = chat::part_missing_from(written, message);
    if (part == chat::AnswerPart::kToolCall)
      fault("it writes no tool calls, or not all of those in message {}", index + 1);
    if (part == chat::AnswerPart::kText) {
      fault("it does not write all the text of message {}{}", index + 1,
            chat::tool_calls_of(message).empty() ? "" : ", which also has tool calls");
    }
    fault("it has no place for the reasoning of message {}", index + 1);
  }

  // The text from the completion's start to the end. All of it is trained when assistant_only_loss is off.
  Span rest_of(const ChatText& text, const Conversation& chat, const Rendering& rendering,
               const AnswerFinder& finder) const {
    const size_t end = text.text.size();
    if (first_trained_ == 0) return {0, end};
    if (first_trained_ >= marks_.size()) return {end, end};
    if (first_trained_ == chat.messages.size()) return {rendering.text.size(), end};
    const bool is_answer = chat::is_answer(chat.messages[first_trained_]);
    return {
        (is_answer ? finder.extent_of(first_trained_) : format_.turn(chat, rendering, first_trained_)).begin,
        end};
  }

  // Renders the first `end` messages. Only the whole chat's text trains anything but answers.
  ChatText text_up_to(size_t end, bool is_whole) {
    const std::optional<chat::LastTurn> last = last_turn(end);
    const Conversation chat = chat_.first(last ? end - 1 : end);
    const Rendering rendering = last ? *prompt_for(end - 1) : format_.render(chat, false);
    const AnswerFinder finder(rules_, chat, rendering);
    ChatText text{.text = rendering.text,
                  .ends_with_answer = chat::is_answer(chat_.messages[end - 1]),
                  .used_date = rendering.used_date};
    const auto train = [&](size_t index, const Spans& spans) {
      text.targets.insert(text.targets.end(), spans.begin(), spans.end());
      if (!spans.empty()) text.last_answer_begin = spans.front().begin;
      text.last_answer = chat::content_of(chat_.messages[index]);
      is_pending_[index] = false;
    };

    Spans later;
    for (size_t index = 0; index < chat.messages.size(); ++index) {
      if (marks_[index] == Mark::kMasked && chat::is_answer(chat.messages[index])) {
        text.barred.push_back(finder.extent_of(index));
      } else if (marks_[index] == Mark::kMasked && !rules_.assistant_only_loss) {
        text.barred.push_back(format_.turn(chat, rendering, index));
      }
      if (!is_pending_[index]) continue;
      if (const std::optional<Spans> spans = spans_in_place(finder, rendering, index)) {
        train(index, *spans);
        continue;
      }
      later.push_back(extent_in(finder, rendering, index));
      if (index + 1 == end) refuse(part_of(rendering.text, later.back()), index);
    }
    if (last) {
      text.prompt_end = text.text.size();
      train(end - 1, {{text.text.size() - last->marked_prompt_bytes, text.text.size() + last->answer_bytes}});
      text.text += last->text;
    }
    text.barred = merged(std::move(text.barred));
    if (is_whole) {
      const Span rest = rest_of(text, chat, rendering, finder);
      const Spans others =
          rules_.assistant_only_loss ? without(finder.other_marks(), {{0, rest.begin}}) : Spans{rest};
      std::ranges::copy(without(others, merged(std::move(later))), std::back_inserter(text.targets));
    }
    text.targets = without(merged(std::move(text.targets)), text.barred);
    return text;
  }

  const ChatRules& rules_;
  const chat::ChatFormat& format_;
  Conversation chat_;
  const std::vector<Mark>& marks_;
  size_t first_trained_;
  std::vector<bool> is_pending_;  // the answers that no text trains yet
  std::map<size_t, std::optional<Rendering>> prompts_;
};

}  // namespace

std::vector<ChatText> texts_to_train(const ChatRow& row, const ChatRules& rules) {
  return ChatWriter(row, rules).write();
}

}  // namespace ringtune
