#include "core/chat/call_style.h"

#include "core/chat/jinja/printing.h"

namespace ringtune::chat {

Value CallStyle::applied_to(const Value& message) const {
  Items calls = tool_calls_of(message);
  if (calls.empty()) return message;
  for (Value& call : calls) {
    const Value function = *call.find("function");
    const Value& arguments = *function.find("arguments");
    if (!has_text_arguments || arguments.is(Value::Kind::kString)) continue;
    Budget budget(8 * arguments.weight());
    call = with_entry(call, "function", with_entry(function, "arguments", json_of(arguments, {}, budget)));
  }
  const std::string_view text = content_of(message);
  return with_entry(with_entry(message, "tool_calls", calls), "content",
                    text.empty() && has_null_content ? Value::none() : text);
}

}  // namespace ringtune::chat
