#pragma once

#include "core/data/chat_row.h"

// Where the prompt of a preference row's chat ends. `place` is the row's "file:line".
namespace ringtune {

// Reads a prompt and an answer, which may be a whole chat that has the prompt again.
ChatRow read_answered_chat(ChatCells cells, const std::string& place);

// The chat with `answer` in place of its last message.
ChatRow with_last_answer(ChatRow chat, const Cell& answer, const std::string& place);

// The prompt is the messages that both chats begin with. `rejected` is null for a single answer, whose prompt
// is the one that was given, or else all but the last message.
void mark_prompt(ChatRow& chosen, ChatRow* rejected, const std::string& place);

}  // namespace ringtune
