#pragma once

#include <functional>

#include "core/chat/chat_format.h"

// A chat's last answer, as the model must write it after its generation prompt. Many templates write a
// finished chat otherwise: they drop the reasoning, or the tag with which the prompt opens it.
namespace ringtune::chat {

// Throws a Fault when the answer has reasoning and the prompt has already closed the thought.
void require_room_for_reasoning(const ChatFormat& format, std::string_view prompt, const Value& answer);

// Whether `written` holds all of the answer, and no second thought beside its own.
bool holds_answer(std::string_view written, const Value& answer);

struct LastTurn {
  std::string text;  // all that follows the prompt
  size_t answer_bytes = 0;
  size_t marked_prompt_bytes = 0;  // at its end, where the template's markers start before the answer
};

// `prompt` is the text for all messages but the last. `answer_in` finds the last answer in a rendering.
// Nothing when the template's turn cannot be made to follow the prompt, or lacks a part.
std::optional<LastTurn> last_turn_after(
    std::string_view prompt, const ChatFormat& format, const Conversation& chat,
    const std::function<Span(const Conversation&, const Rendering&)>& answer_in);

}  // namespace ringtune::chat
