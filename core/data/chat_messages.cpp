#include "core/data/chat_messages.h"

#include <algorithm>

#include "core/chat/jinja/strings.h"
#include "core/chat/message.h"
#include "core/data/chat_tools.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using chat::Entries;
using chat::fault;
using chat::Items;
using chat::Value;
using Spellings = std::initializer_list<std::string_view>;

constexpr std::string_view kForm = R"(Write each as {"role": "user", "content": "..."})";

// Tables fill what a message lacks with null, so that counts as absent.
const Value* field_of(const Value& object, Spellings names) {
  for (const std::string_view name : names) {
    for (const auto& [key, value] : object.entries()) {
      if (!value.is(Value::Kind::kNone) && ascii_lower(key.string()) == name) return &value;
    }
  }
  return nullptr;
}

// Tables may also fill a missing field with an empty string or list.
const Value* filled_field_of(const Value& object, Spellings names) {
  for (const std::string_view name : names) {
    if (const Value* field = field_of(object, {name}); field != nullptr && field->is_true()) return field;
  }
  return nullptr;
}

std::string usual_role(const std::string& name) {
  const std::string role = ascii_lower(chat::stripped(name));
  if (is_among(role, "user human prompter")) return "user";
  if (is_among(role, "assistant gpt chatgpt bing bard model bot ai")) return "assistant";
  if (is_among(role, "tool observation function tool_response function_response")) return "tool";
  if (is_among(role, "function_call tool_call")) return "tool_call";
  return role == "system" ? role : name;
}

bool truth_of(std::string_view key, const Value& flag) {
  const std::string word = flag.is(Value::Kind::kString) ? ascii_lower(flag.string()) : "";
  if (is_among(word, "true 1 false 0")) return word == "true" || word == "1";
  if (!flag.is_number() || (flag.number() != 0 && flag.number() != 1))
    fault(
        R"(its "{}" is neither 0 nor 1, but a message is trained on wholly or not at all. Set it to one of them)",
        key);
  return flag.is_true();
}

// Reads the keys that say whether a message, or a part of its content, is trained on.
Mark mark_of(const Value& object) {
  if (filled_field_of(object, {"train_detail", "training_detail"}) != nullptr)
    fault(
        R"(it marks parts of its text for training, which is not supported. Give the whole message a "weight" of 0 or 1)");
  Mark mark = Mark::kNone;
  for (const auto& [name, flag] : object.entries()) {
    const std::string key = ascii_lower(name.string());
    const bool bars = is_among(key, "mask masked");
    const bool trains =
        is_among(key, "weight train training trainable loss loss_scale loss_weight loss_mask step_loss_mask");
    if (flag.is(Value::Kind::kNone) || !(bars || trains)) continue;
    if (truth_of(key, flag) == bars) return Mark::kMasked;
    mark = Mark::kTrained;
  }
  return mark;
}

struct Content {
  std::string text;
  std::string reasoning;
  std::vector<Mark> marks;  // of its parts
};

// Many templates would print a list of parts as Python does, or leave it out.
void add_parts(const Value& parts, bool is_reasoning, Content& content) {
  if (parts.is(Value::Kind::kString)) {
    (is_reasoning ? content.reasoning : content.text) += parts.string();
    return;
  }
  if (!parts.is(Value::Kind::kList))
    fault("its content is {}, but must be a string. {}", parts.type_name(), kForm);
  for (const Value& part : parts.items()) {
    if (!part.is(Value::Kind::kDict)) {
      add_parts(part, is_reasoning, content);
      continue;
    }
    const Value* type = field_of(part, {"type"});
    const std::string kind =
        type != nullptr && type->is(Value::Kind::kString) ? ascii_lower(type->string()) : "text";
    const bool is_thought = is_among(kind, "thinking reasoning");
    const Value* words = field_of(part, {"text", "value", "content", "thinking", "reasoning", "refusal"});
    if (words == nullptr || !(is_thought || is_among(kind, "text input_text output_text refusal")))
      fault(
          "its content has a part that is not text, of the type \"{:.40}\". Images and sound are not "
          "supported: remove it",
          kind);
    content.marks.push_back(mark_of(part));
    add_parts(*words, is_reasoning || is_thought, content);
  }
}

Mark mark_of(const Value& message, const Content& content) {
  const auto barred = std::ranges::count(content.marks, Mark::kMasked);
  if (barred == 0) return mark_of(message);
  if (barred < std::ssize(content.marks))
    fault(
        R"(only some of its parts are to be trained on, which is not supported. Give the whole message a "weight" of 0 or 1)");
  return Mark::kMasked;
}

Value object_of(const Value& message) {
  if (message.is(Value::Kind::kString) && message.string().starts_with('{')) return object_in(message);
  if (!message.is(Value::Kind::kDict))
    fault("it is {}, but must be an object. {}", message.type_name(), kForm);
  return message;
}

// Bounds the number of calls, since each is later sought in the whole turn.
void require_few(const Items& calls) {
  constexpr size_t kMostCalls = 1000;
  if (calls.size() > kMostCalls) fault("its answer has more than {} tool calls. Split it", kMostCalls);
}

// ShareGPT's and ms-swift's tool calls are messages of their own, whose content is JSON.
void append_calls(const Value& content, Mark mark, Items& messages, std::vector<Mark>& marks) {
  if (messages.empty() || !chat::is_answer(messages.back()) || marks.back() != mark) {
    messages.emplace_back(Entries{{"role", "assistant"}, {"content", ""}});
    marks.push_back(mark);
  }
  Items calls = chat::tool_calls_of(messages.back());
  std::ranges::copy(usual_calls(content), std::back_inserter(calls));
  require_few(calls);
  messages.back() = chat::with_entry(messages.back(), "tool_calls", calls);
}

}  // namespace

void append_message(const Value& given, Items& messages, std::vector<Mark>& marks) {
  const Value message = object_of(given);
  const Value* role = field_of(message, {"role", "from"});
  if (role == nullptr || !role->is(Value::Kind::kString))
    fault(R"(it has no "role" or "from" that is a string. {})", kForm);
  if (filled_field_of(message, {"audio", "images"}) != nullptr)
    fault("images and sound are not supported. Remove them");
  const Value* parts = field_of(message, {"content", "value"});
  if (const Value* refusal = filled_field_of(message, {"refusal"}); refusal && !(parts && parts->is_true()))
    parts = refusal;
  const Value* given_calls = filled_field_of(message, {"tool_calls", "function_call"});
  const Items calls = given_calls != nullptr ? usual_calls(*given_calls) : Items();
  require_few(calls);
  if (parts == nullptr && calls.empty()) fault(R"(it has no "content" or "value". {})", kForm);

  const std::string name = usual_role(role->string());
  if (name == "tool_call") {
    append_calls(parts != nullptr ? *parts : calls, mark_of(message), messages, marks);
    return;
  }
  Content content;
  if (parts != nullptr) add_parts(*parts, false, content);
  if (const Value* reasoning = filled_field_of(message, {"reasoning_content", "reasoning", "thinking"}))
    add_parts(*reasoning, true, content);
  Entries entries{{"role", name}, {"content", content.text}};
  for (const auto& [key, value] : message.entries()) {
    const bool is_taken = &value == role || &value == parts ||
                          is_among(ascii_lower(key.string()), "content tool_calls function_call");
    if (!is_taken && !value.is(Value::Kind::kNone)) entries.emplace_back(key, value);
  }
  if (!calls.empty()) entries.emplace_back("tool_calls", calls);
  messages.push_back(chat::with_reasoning(entries, content.reasoning));
  marks.push_back(mark_of(message, content));
}

}  // namespace ringtune
