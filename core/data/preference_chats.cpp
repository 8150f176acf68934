#include "core/data/preference_chats.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/chat/jinja/strings.h"
#include "core/chat/message.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

// Data sets give the prompt as its bare question, or as a text that holds the question.
bool says_the_same(const chat::Value& first, const chat::Value& second) {
  std::string_view shorter = chat::stripped(chat::content_of(first));
  std::string_view longer = chat::stripped(chat::content_of(second));
  if (shorter.size() > longer.size()) std::swap(shorter, longer);
  return shorter == longer || (!shorter.empty() && longer.find(shorter) != std::string_view::npos);
}

bool is_same_turn(const chat::Value& first, const chat::Value& second) {
  return chat::role_of(first) == chat::role_of(second) &&
         chat::content_of(first) == chat::content_of(second) &&
         chat::tool_calls_of(first) == chat::tool_calls_of(second) &&
         chat::Answer(first).thought == chat::Answer(second).thought;
}

void end_prompt_at(size_t messages, ChatRow& row, const std::string& place) {
  const auto answer = std::span(row.conversation.messages).subspan(messages);
  if (std::ranges::none_of(answer, chat::is_answer))
    reject("{}: an answer has no turn of the assistant's. Check its roles, or remove the row.", place);
  row.prompt_messages = messages;
  std::fill_n(row.marks.begin(), messages, Mark::kNone);
}

}  // namespace

ChatRow read_answered_chat(ChatCells cells, const std::string& place) {
  if (cells.prompt == nullptr && cells.completion != nullptr)
    cells.messages = std::exchange(cells.completion, nullptr);
  ChatRow row = read_chat_row(cells, place);
  const std::span messages(row.conversation.messages);
  const size_t prompt = row.prompt_messages.value_or(0);
  if (prompt == 0 || prompt >= messages.size()) return row;
  const std::string_view next_role = chat::role_of(messages[prompt]);
  if (next_role != "user" && next_role != "system") return row;

  const auto is_question = [](const chat::Value& message) { return chat::role_of(message) == "user"; };
  const auto question = std::ranges::find_if(messages.first(prompt), is_question);
  const auto repeats_it = [&](const chat::Value& message) {
    return is_question(message) && says_the_same(message, *question);
  };
  if (question - messages.begin() == static_cast<int64_t>(prompt)) return row;
  if (std::ranges::none_of(messages.subspan(prompt), repeats_it)) {
    if (!is_question(messages[prompt - 1])) return row;
    reject(
        R"({}: "{}" is a whole chat, but its questions are not that in "{}". Correct the row, or remove one of the two prompts.)",
        place, cells.completion->column, cells.prompt->column);
  }
  cells.prompt = nullptr;
  cells.messages = std::exchange(cells.completion, nullptr);
  return read_chat_row(cells, place);
}

ChatRow with_last_answer(ChatRow chat, const Cell& answer, const std::string& place) {
  chat::Items& messages = chat.conversation.messages;
  if (!messages.empty() && chat::is_answer(messages.back())) {
    messages.pop_back();
    chat.marks.pop_back();
  }
  const ChatRow last = read_chat_row({.completion = &answer}, place);
  std::ranges::copy(last.conversation.messages, std::back_inserter(messages));
  std::ranges::copy(last.marks, std::back_inserter(chat.marks));
  return chat;
}

void mark_prompt(ChatRow& chosen, ChatRow* rejected, const std::string& place) {
  const chat::Items& first = chosen.conversation.messages;
  const auto all_but_last = [](const chat::Items& messages) {
    return std::max<size_t>(messages.size(), 1) - 1;
  };
  if (rejected == nullptr) {
    end_prompt_at(chosen.prompt_messages.value_or(all_but_last(first)), chosen, place);
    return;
  }
  const chat::Items& second = rejected->conversation.messages;
  const size_t same = std::ranges::mismatch(first, second, is_same_turn).in1 - first.begin();
  const size_t common = std::min({same, all_but_last(first), all_but_last(second)});
  for (ChatRow* row : {&chosen, rejected})
    end_prompt_at(std::max(common, row->prompt_messages.value_or(0)), *row, place);
}

}  // namespace ringtune
