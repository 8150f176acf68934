#include "core/data/chat_tools.h"

#include "core/chat/jinja/json_value.h"
#include "core/chat/message.h"

namespace ringtune {
namespace {

using chat::Entries;
using chat::fault;
using chat::Items;
using chat::Value;
using Kind = Value::Kind;

// In a schema, null means something only as a default or a constant.
Value pruned(const Value& value, bool keeps_defaults) {
  if (value.is(Kind::kList)) {
    Items items;
    for (const Value& item : value.items()) items.push_back(pruned(item, keeps_defaults));
    return items;
  }
  if (!value.is(Kind::kDict)) return value;
  Entries entries;
  for (const auto& [key, member] : value.entries()) {
    if (!member.is(Kind::kNone) || (keeps_defaults && (key == "default" || key == "const")))
      entries.emplace_back(key, pruned(member, keeps_defaults));
  }
  return entries;
}

Value wrapped(const Value& function) { return Entries{{"type", "function"}, {"function", function}}; }

Value arguments_of(const Value& function) {
  const Value* arguments = function.find("arguments");
  if (arguments == nullptr) arguments = function.find("parameters");
  if (arguments == nullptr || !arguments->is_true()) return Entries{};
  try {
    return object_in(*arguments);
  } catch (const chat::Fault& cause) {
    fault("the arguments of its tool call must be an object or the JSON of one, but {}. Correct them",
          cause.what());
  }
}

Value usual_call(const Value& given) {
  Value call = object_in(given);
  if (call.find("function") == nullptr) {
    const Value* id = call.find("id");
    Entries function = call.entries();
    std::erase_if(function, [](const auto& entry) { return entry.first == "id" || entry.first == "type"; });
    call = id != nullptr ? chat::with_entry(wrapped(function), "id", *id) : wrapped(function);
  }
  const Value function = object_in(*call.find("function"));
  if (chat::function_name_of(function).empty()) fault(R"(its tool call has no "name". Add one)");
  if (call.find("type") == nullptr) call = chat::with_entry(call, "type", "function");
  return chat::with_entry(call, "function", chat::with_entry(function, "arguments", arguments_of(function)));
}

}  // namespace

Value object_in(const Value& value) {
  Value object = value.is(Kind::kString) ? chat::parse_json(value.string()) : value;
  if (!object.is(Kind::kDict)) fault("it is {}", object.type_name());
  return object;
}

Value without_nulls(const Value& value) { return pruned(value, false); }

Items usual_calls(const Value& calls) {
  if (!calls.is_true()) return {};
  const Value parsed = calls.is(Kind::kString) ? chat::parse_json(calls.string()) : calls;
  Items usual;
  for (const Value& call : parsed.is(Kind::kList) ? parsed.items() : Items{parsed})
    usual.push_back(usual_call(call));
  return usual;
}

Items usual_tools(const Items& tools, bool is_padded, bool are_functions) {
  Items usual;
  for (const Value& tool : tools) {
    const Value schema = pruned(object_in(tool), !is_padded || tool.is(Kind::kString));
    usual.push_back(are_functions && schema.find("function") == nullptr ? wrapped(schema) : schema);
  }
  return usual;
}

}  // namespace ringtune
