#include "core/chat/chat_format.h"

#include <algorithm>

#include "core/chat/jinja/strings.h"

namespace ringtune::chat {
namespace {

constexpr std::string_view kMarkerFix =
    "Put {% generation %} and {% endgeneration %} around the assistant's part";

bool holds(std::string_view text, std::string_view part) {
  return find_text(text, part) != std::string_view::npos;
}

std::string_view common_start(std::string_view a, std::string_view b) {
  return a.substr(0, std::ranges::mismatch(a, b).in1 - a.begin());
}

std::optional<Span> pass_over(const Value& message, const Rendering& whole) {
  const auto pass = whole.passes.find(message.identity());
  return pass == whole.passes.end() ? std::nullopt : std::optional(pass->second);
}

// A text that no template has.
std::string stand_in(size_t index) { return fmt::format("7301946{}8512073", index); }

Value message_of(std::string_view role, std::string_view content) {
  return Entries{{"role", role}, {"content", content}};
}

}  // namespace

Conversation Conversation::first(size_t count) const {
  return {Items(messages.begin(), messages.begin() + static_cast<ptrdiff_t>(count)), variables};
}

ChatFormat::ChatFormat(std::string_view source, Variables special_tokens)
    : template_(source),
      special_tokens_(std::move(special_tokens)),
      thinks_in_tags_(holds(source, kOpensThought) || holds(source, kClosesThought)) {
  try {
    learn_from_sample({});
  } catch (const Fault&) {  // some templates insist on a system message
    learn_from_sample({message_of("system", "Rules")});
  }
}

// Renders a short chat, to learn what the template writes before and after an answer. The answers are
// numbers, which no template contains and no change of letter case alters.
void ChatFormat::learn_from_sample(const Items& opening) {
  Conversation chat{opening};
  chat.messages.push_back(message_of("user", "Question"));
  const Rendering asked = render(chat, false);
  const Rendering prompted = render(chat, true);
  const std::optional<Span> question = pass_over(chat.messages.back(), prompted);
  const bool appends = prompted.text.starts_with(asked.text) || !question;
  const std::string prompt =
      prompted.text.substr(appends ? common_start(prompted.text, asked.text).size() : question->end);

  for (const auto& [role, content] :
       {std::pair{"assistant", "7301946"}, {"user", "More"}, {"assistant", "8512073"}})
    chat.messages.push_back(message_of(role, content));
  const Rendering whole = render(chat, false);
  sample_ = whole.text;
  headers_ = {prompt};
  generation_prompt_ = prompt;
  for (const size_t index : {chat.messages.size() - 3, chat.messages.size() - 1}) {
    const std::string_view content = content_of(chat.messages[index]);
    const size_t at = find_text(sample_, content);
    if (at == std::string::npos) {
      if (index + 1 == chat.messages.size())
        fault("it does not write the \"content\" of the assistant's message");
      continue;
    }
    end_of_sample_answer_ = at + content.size();
    std::optional<Span> own = pass_over(chat.messages[index], whole);
    if (!own) own = turn_by_prefixes(chat, whole, index);
    if (!own || own->begin > at) continue;
    // Some generation prompts open a thought that earlier turns lack. Some templates have no such prompt.
    const std::string_view before = part_of(sample_, {own->begin, at});
    const std::string_view shared = common_start(before, prompt);
    headers_.emplace_back(stripped(shared).empty() ? stripped(before, Side::kRight, " ") : shared);
    // Some templates write their generation prompt whether or not they are asked to.
    const bool is_written = stripped(asked.text).ends_with(stripped(headers_.back()));
    if (prompted.text == asked.text && !is_written) missing_prompt_ = headers_.back();
  }
  std::ranges::sort(headers_, std::greater<>(), &std::string::size);
  learn_call_style(opening);
}

void ChatFormat::learn_call_style(const Items& opening) {
  const Value function = Entries{{"name", "f6290835"}, {"arguments", Entries{{"k4178062", "5063791"}}}};
  const Value call = Entries{{"id", "123456789"}, {"type", "function"}, {"function", function}};
  const Value answer = with_entry(message_of("assistant", ""), "tool_calls", Items{call});
  for (const CallStyle style : {CallStyle{}, {true, false}, {false, true}, {true, true}}) {
    Conversation chat{opening};
    chat.messages.insert(chat.messages.end(), {message_of("user", "Question"), style.applied_to(answer)});
    try {
      const std::string text = render(chat, false).text;
      // A template that expects their JSON would print an object as Python does.
      if (part_missing_from(text, answer) || holds(text, "{'k4178062'")) continue;
    } catch (const Fault&) {
      continue;
    }
    call_style_ = style;
    return;
  }
}

Conversation ChatFormat::adapted(Conversation chat) const {
  for (Value& message : chat.messages) message = call_style_.applied_to(message);
  return chat;
}

bool ChatFormat::ends_in_header(std::string_view text) const {
  return std::ranges::any_of(headers_, [&](const std::string& header) { return text.ends_with(header); });
}

Rendering ChatFormat::prompt(const Conversation& chat) const {
  Rendering rendering = render(chat, true);
  rendering.text += missing_prompt_;
  return rendering;
}

Rendering ChatFormat::render(const Conversation& chat, bool add_generation_prompt) const {
  Variables variables = chat.variables;
  variables.insert(special_tokens_.begin(), special_tokens_.end());
  variables.insert({{"tools", Value::none()}, {"documents", Value::none()}});
  variables["messages"] = chat.messages;
  variables["add_generation_prompt"] = add_generation_prompt;
  return template_.render(variables);
}

// Finds a turn as the text that its message adds to the chat before it. Nothing if it changes that chat too.
std::optional<Span> ChatFormat::turn_by_prefixes(const Conversation& chat, const Rendering& whole,
                                                 size_t index) const {
  const std::string before = index == 0 ? "" : render(chat.first(index), false).text;
  const std::string through = render(chat.first(index + 1), false).text;
  if (!through.starts_with(before) || !whole.text.starts_with(through)) return std::nullopt;
  return Span{before.size(), through.size()};
}

Span ChatFormat::turn(const Conversation& chat, const Rendering& whole, size_t index) const {
  std::optional<Span> span = pass_over(chat.messages[index], whole);
  // A pass may look ahead and write the next message too, such as a tool's reply.
  if (span && index + 1 < chat.messages.size()) {
    const Value& next = chat.messages[index + 1];
    if (!is_answer(next) && !pass_over(next, whole) && !stripped(content_of(next)).empty() &&
        holds(part_of(whole.text, *span), stripped(content_of(next))) &&
        !holds(content_of(chat.messages[index]), stripped(content_of(next))))
      fault("it writes messages {} and {} as one turn. {}", index + 1, index + 2, kMarkerFix);
  }
  if (!span) span = turn_by_prefixes(chat, whole, index);
  if (!span) fault("the turn of message {} cannot be found in its output. {}", index + 1, kMarkerFix);
  return *span;
}

Span ChatFormat::answer(const Conversation& chat, const Rendering& whole, size_t index) const {
  Span span = turn(chat, whole, index);
  const std::string_view text = part_of(whole.text, span);
  const auto header =
      std::ranges::find_if(headers_, [&](const std::string& h) { return text.starts_with(h); });
  span.begin += header == headers_.end() ? common_start(text, headers_.front()).size() : header->size();
  return span;
}

void ChatFormat::require_context_in(std::string_view text, const Conversation& chat,
                                    bool add_generation_prompt) const {
  // A message that is not found may just have been rewritten or moved. The chat is then rendered again with
  // a number in its place, which shows whether the template writes it.
  Conversation trial = chat;
  std::vector<size_t> doubtful;
  for (size_t index = 0, at = 0; index < chat.messages.size(); ++index) {
    const Value& message = chat.messages[index];
    for (const Value& call : tool_calls_of(message)) {
      if (!holds(text, function_name_of(call)))
        fault("it does not write the tool calls of message {}", index + 1);
    }
    if (is_answer(message)) continue;
    const std::string_view content = stripped(content_of(message));
    if (const size_t found = find_text(text, content, at); found != std::string_view::npos) {
      at = found + content.size();
    } else {
      doubtful.push_back(index);
      trial.messages[index] = with_entry(message, "content", stand_in(index));
    }
  }
  const std::string tried = doubtful.empty() ? "" : render(trial, add_generation_prompt).text;
  for (const size_t index : doubtful) {
    if (!holds(tried, stand_in(index)))
      fault("it leaves out message {}, whose role is \"{:.40}\"", index + 1, role_of(chat.messages[index]));
  }
  require_tools(chat, add_generation_prompt);
}

void ChatFormat::require_tools(const Conversation& chat, bool add_generation_prompt) const {
  const auto tools = chat.variables.find("tools");
  if (tools == chat.variables.end() || !tools->second.is(Value::Kind::kList)) return;
  // A tool's name may also occur in a call, so the tools are renamed for a trial rendering.
  Items renamed;
  for (const Value& tool : tools->second.items()) {
    if (function_name_of(tool).empty()) return;
    const Value* function = tool.find("function");
    const Value inner = with_entry(function != nullptr ? *function : tool, "name", "f" + stand_in(0));
    renamed.push_back(function != nullptr ? with_entry(tool, "function", inner) : inner);
  }
  Conversation trial = chat;
  trial.variables["tools"] = renamed;
  if (!renamed.empty() && !holds(render(trial, add_generation_prompt).text, stand_in(0)))
    fault("it does not write the row's tools. Describe them in the system message instead");
}

}  // namespace ringtune::chat
