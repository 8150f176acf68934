#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/data/chat_row.h"

namespace ringtune {

// A chat as text, and which of that is trained on. Spans are sorted and do not overlap.
struct ChatText {
  std::string text;
  std::vector<chat::Span> targets;
  std::vector<chat::Span> barred;    // what the row marks as not to be trained on
  std::optional<size_t> prompt_end;  // when the text is a generation prompt and its answer
  size_t last_answer_begin = 0;
  std::string last_answer;  // its content
  bool ends_with_answer = false;
  bool used_date = false;
};

struct ChatRules {
  const chat::ChatFormat& format;
  std::string end_of_turn;
  std::string eos;
  bool completion_only_loss = true;
  bool assistant_only_loss = true;
};

// Texts that between them train every part of every answer, once. There is one, unless the template drops
// a part from earlier turns: such an answer ends a text of its own. Throws chat::Fault when a part is lost
// even then.
std::vector<ChatText> texts_to_train(const ChatRow& row, const ChatRules& rules);

}  // namespace ringtune
