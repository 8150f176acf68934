#include "core/chat/last_turn.h"

#include <algorithm>

#include "core/chat/jinja/strings.h"

namespace ringtune::chat {
namespace {

bool ends_in(std::string_view text, std::string_view tag) {
  return stripped(text, Side::kRight).ends_with(tag);
}

size_t count_closing_tags(std::string_view text) { return split(text, kClosesThought, -1).size() - 1; }

// The thought that the prompt leaves for the model to write, with its tags.
std::string thought_after(std::string_view prompt, const Answer& answer) {
  const bool is_open = ends_in(prompt, kOpensThought);
  if (!answer.has_reasoning()) {
    if (!is_open) return "";
    return prompt.ends_with('\n') ? fmt::format("\n{}\n\n", kClosesThought) : std::string(kClosesThought);
  }
  const std::string inside =
      answer.has_tags ? std::string(answer.thought) : fmt::format("\n{}\n", stripped(answer.thought));
  return fmt::format(
      "{}{}{}{}", is_open ? "" : kOpensThought,
      is_open && prompt.ends_with('\n') ? stripped(inside, Side::kLeft) : std::string_view(inside),
      kClosesThought, answer.has_tags ? answer.gap : "\n\n");
}

class TurnWriter {
 public:
  TurnWriter(std::string_view prompt, const ChatFormat& format, const Conversation& chat,
             const std::function<Span(const Conversation&, const Rendering&)>& answer_in)
      : prompt_(prompt), format_(format), chat_(chat), answer_in_(answer_in), answer_(chat.messages.back()) {}

  std::optional<LastTurn> write() const {
    const Value& message = chat_.messages.back();
    const Value bare =
        with_reasoning(answer_.has_tags ? with_entry(message, "content", answer_.text) : message, "");
    std::optional<LastTurn> turn = as_the_template_writes(message);
    if (!turn && answer_.has_tags)
      turn = as_the_template_writes(with_reasoning(bare, stripped(answer_.thought)));
    if (!turn && format_.thinks_in_tags()) turn = with_thought_put_in(bare);
    return turn;
  }

 private:
  struct Written {
    std::string text;
    Span answer;
    bool follows_prompt = false;
    size_t marked_prompt_bytes = 0;
  };

  Written written_with(const Value& message) const {
    Conversation chat = chat_;
    chat.messages.back() = message;
    Rendering whole = format_.render(chat, false);
    Span span = answer_in_(chat, whole);
    const bool follows_prompt = whole.text.starts_with(prompt_) && span.end >= prompt_.size();
    const size_t marked =
        follows_prompt && !whole.marked.empty() ? prompt_.size() - std::min(span.begin, prompt_.size()) : 0;
    if (follows_prompt) span.begin = prompt_.size();
    return {std::move(whole.text), span, follows_prompt, marked};
  }

  std::optional<LastTurn> checked(const std::string& thought, const Written& written) const {
    LastTurn turn{thought + written.text.substr(written.answer.begin), thought.size() + written.answer.size(),
                  written.marked_prompt_bytes};
    if (!holds_answer(std::string_view(turn.text).substr(0, turn.answer_bytes), chat_.messages.back()))
      return std::nullopt;
    return turn;
  }

  std::optional<LastTurn> as_the_template_writes(const Value& message) const {
    const Written written = written_with(message);
    if (written.follows_prompt) return checked("", written);
    // The prompt may differ only in the earlier messages, or in a start that every answer is given.
    const std::string_view before = std::string_view(written.text).substr(0, written.answer.begin);
    const bool fits = before.ends_with(format_.generation_prompt()) ||
                      (format_.ends_in_header(before) && !ends_in(prompt_, kOpensThought));
    return fits ? checked("", written) : std::nullopt;
  }

  // The template writes the text and the calls, and any empty thought of its own is taken out.
  std::optional<LastTurn> with_thought_put_in(const Value& bare) const {
    const std::string thought = thought_after(prompt_, answer_);
    if (thought.empty() && !ends_in(prompt_, kClosesThought)) return std::nullopt;
    Written written = written_with(bare);
    auto& [begin, end] = written.answer;
    // The header that the turn shares with the prompt may end inside the tag.
    const size_t tag =
        find_text(written.text, kClosesThought, begin - std::min(begin, kClosesThought.size() - 1));
    if (tag != std::string_view::npos && tag + kClosesThought.size() <= end &&
        count_closing_tags(answer_.text) == 0) {
      const std::string_view rest =
          std::string_view(written.text).substr(0, end).substr(tag + kClosesThought.size());
      begin = end - stripped(rest, Side::kLeft).size();
    }
    return checked(thought, written);
  }

  std::string_view prompt_;
  const ChatFormat& format_;
  const Conversation& chat_;
  const std::function<Span(const Conversation&, const Rendering&)>& answer_in_;
  Answer answer_;
};

}  // namespace

void require_room_for_reasoning(const ChatFormat& format, std::string_view prompt, const Value& answer) {
  if (!format.thinks_in_tags() || !ends_in(prompt, kClosesThought) || !Answer(answer).has_reasoning()) return;
  fault(
      "an answer has reasoning, but the generation prompt turns that off. Give the row the "
      R"("chat_template_kwargs" that turn it on, such as {{"enable_thinking": true}})");
}

bool holds_answer(std::string_view written, const Value& answer) {
  return !part_missing_from(written, answer) &&
         (!Answer(answer).has_tags || count_closing_tags(written) <= count_closing_tags(content_of(answer)));
}

std::optional<LastTurn> last_turn_after(
    std::string_view prompt, const ChatFormat& format, const Conversation& chat,
    const std::function<Span(const Conversation&, const Rendering&)>& answer_in) {
  require_room_for_reasoning(format, prompt, chat.messages.back());
  return TurnWriter(prompt, format, chat, answer_in).write();
}

}  // namespace ringtune::chat
