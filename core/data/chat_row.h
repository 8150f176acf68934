#pragma once

#include <optional>
#include <string>

#include "core/chat/chat_format.h"
#include "core/data/chat_messages.h"
#include "core/data/read/records.h"

namespace ringtune {

struct ChatRow {
  chat::Conversation conversation;
  std::vector<Mark> marks;                // for each message
  std::optional<size_t> prompt_messages;  // in a row with a prompt and a completion

  size_t bytes() const;
  // The content of the first message if that is a system message. Otherwise empty.
  std::string_view system_message() const;
};

// The cells that make up a chat. Null where the row has none.
struct ChatCells {
  const Cell* messages = nullptr;
  const Cell* prompt = nullptr;
  const Cell* completion = nullptr;
  const Cell* system = nullptr;
  const Cell* history = nullptr;
  const Cell* tools = nullptr;
  const Cell* template_arguments = nullptr;
  bool is_padded = false;  // the row came from Arrow: see Record::is_padded
};

// A list, one message, or a table's field that spells a list of messages.
bool holds_messages(const Cell& cell);
// Gives every message a "role" in transformers' words and a "content" that is one text.
ChatRow read_chat_row(const ChatCells& cells, const std::string& place);

}  // namespace ringtune
