#include "core/chat/chat_format.h"
#include "core/chat/jinja/json_value.h"
#include "core/text/utf8.h"
#include "tests/fuzz/fuzzing.h"

// The input is a template, and a chat is rendered with it.
void ringtune::fuzz(std::string_view input) {
  static const chat::Value row = chat::parse_json(R"({
    "tools": [{"function": {"name": "sky", "parameters": {"days": [1, 2.5, null, true]}}}],
    "messages": [{"role": "system", "content": " é\n"}, {"role": "user", "content": "a, b 😀"},
                 {"role": "assistant", "content": "<think>c</think>d", "tool_calls": [{"name": "sky"}]}]})");
  const chat::Conversation conversation{row.find("messages")->items(), {{"tools", *row.find("tools")}}};
  try {
    chat::Variables variables = conversation.variables;
    variables["messages"] = conversation.messages;
    require(text::is_utf8(chat::Template(input).render(variables).text));
    const chat::ChatFormat format(input, {{"eos_token", "</s>"}});
    const chat::Rendering whole = format.render(conversation, false);
    const chat::Span answer = format.answer(conversation, whole, 2);
    require(answer.begin <= answer.end && answer.end <= whole.text.size());
  } catch (const chat::Fault& fault) {
    reject("{}", fault.what());
  }
}
