#include "core/data/chat_tools.h"

#include <cmath>
#include <map>

#include "core/chat/jinja/json_value.h"
#include "core/chat/message.h"

namespace ringtune {
namespace {

using chat::Entries;
using chat::fault;
using chat::Items;
using chat::Value;
using Kind = Value::Kind;

// Above 2^53 a float has lost the integer's last digits, and stays as it is.
Value as_integer_if_whole(const Value& value) {
  if (!value.is(Kind::kFloat)) return value;
  const double number = value.number();
  return number == std::floor(number) && std::abs(number) <= 0x1p53 ? Value(static_cast<int64_t>(number))
                                                                    : value;
}

// In a schema that was not padded, null means something as a default or a constant.
Value pruned(const Value& value, bool is_padded) {
  if (value.is(Kind::kList)) {
    Items items;
    for (const Value& item : value.items()) items.push_back(pruned(item, is_padded));
    return items;
  }
  if (!value.is(Kind::kDict)) return is_padded ? as_integer_if_whole(value) : value;
  Entries entries;
  for (const auto& [key, member] : value.entries()) {
    if (!member.is(Kind::kNone) || (!is_padded && (key == "default" || key == "const")))
      entries.emplace_back(key, pruned(member, is_padded));
  }
  return entries;
}

// Undefined when `object` is none, or lacks the key.
Value member_of(const Value& object, const Value& key) {
  const Value* member = object.is(Kind::kDict) ? object.find(key) : nullptr;
  return member != nullptr ? *member : Value();
}

// An optional argument has the type ["integer", "null"], or those two schemas under "anyOf".
Value without_null_choice(const Value& choices) {
  if (!choices.is(Kind::kList) || choices.items().size() > 2) return choices;
  Items others = choices.items();
  std::erase_if(others,
                [](const Value& choice) { return choice == "null" || member_of(choice, "type") == "null"; });
  return others.size() == 1 ? others.front() : choices;
}

Value with_integers(const Value& value, const Value& given_schema) {
  const Value choice = without_null_choice(member_of(given_schema, "anyOf"));
  const Value& schema = choice.is(Kind::kDict) ? choice : given_schema;
  if (!schema.is(Kind::kDict)) return value;
  if (value.is(Kind::kList)) {
    Items items;
    for (const Value& item : value.items()) items.push_back(with_integers(item, member_of(schema, "items")));
    return items;
  }
  if (value.is(Kind::kDict)) {
    const Value properties = member_of(schema, "properties");
    Entries entries;
    for (const auto& [key, member] : value.entries())
      entries.emplace_back(key, with_integers(member, member_of(properties, key)));
    return entries;
  }
  return without_null_choice(member_of(schema, "type")) == "integer" ? as_integer_if_whole(value) : value;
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

Value without_padding(const Value& value) { return pruned(value, /*is_padded=*/true); }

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
    const Value schema = pruned(object_in(tool), is_padded && !tool.is(Kind::kString));
    usual.push_back(are_functions && schema.find("function") == nullptr ? wrapped(schema) : schema);
  }
  return usual;
}

void restore_integers(const Items& tools, Items& messages) {
  std::map<std::string_view, Value> parameters;
  for (const Value& tool : tools) {
    const Value* function = tool.find("function");
    parameters.emplace(chat::function_name_of(tool),
                       member_of(function != nullptr ? *function : tool, "parameters"));
  }
  for (Value& message : messages) {
    Items calls = chat::tool_calls_of(message);
    for (Value& call : calls) {
      const auto schema = parameters.find(chat::function_name_of(call));
      if (schema == parameters.end()) continue;
      const Value function = *call.find("function");
      const Value arguments = with_integers(*function.find("arguments"), schema->second);
      call = chat::with_entry(call, "function", chat::with_entry(function, "arguments", arguments));
    }
    if (!calls.empty()) message = chat::with_entry(message, "tool_calls", calls);
  }
}

}  // namespace ringtune
