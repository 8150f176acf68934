#include <cmath>

#include "core/chat/jinja/list_filters.h"
#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"
#include "core/chat/jinja/strings.h"
#include "core/support/numbers.h"

namespace ringtune::chat {
namespace {

Value on_text(std::string_view method, const Call& call) {
  return call_method(method, {text_of(call.input), call.positional, call.named, call.budget});
}

Value replace(const Call& call) {
  const Items given = call.bind({{"old"}, {"new"}, {"count", Value::none()}});
  return replaced(text_of(call.input), text_of(given[0]), text_of(given[1]),
                  given[2].is(Value::Kind::kNone) ? -1 : given[2].integer(), call.budget);
}

Value length(const Call& call) {
  const Value& input = call.alone();
  if (input.is(Value::Kind::kUndefined)) return int64_t{0};
  if (input.is(Value::Kind::kString)) return std::ssize(characters_of(input.string()));
  if (input.is(Value::Kind::kDict)) return std::ssize(input.entries());
  if (input.is_generator()) input.refuse_as("a list");
  return std::ssize(input.items());
}

Value fallback(const Call& call) {
  const Items given = call.bind({{"default_value", ""}, {"boolean", false}});
  return call.input.is(Value::Kind::kUndefined) || (given[1].is_true() && !call.input.is_true()) ? given[0]
                                                                                                 : call.input;
}

std::string indentation(const Value& width, Budget& budget) {
  return width.is(Value::Kind::kString) ? width.string() : calculate("*", " ", width, budget).string();
}

// This is transformers' tojson, which is json.dumps. Jinja's own escapes HTML.
Value tojson(const Call& call) {
  const Items given = call.bind({{"ensure_ascii", false},
                                 {"indent", Value::none()},
                                 {"separators", Value::none()},
                                 {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = given[0].is_true(), .sort_keys = given[3].is_true()};
  if (!given[1].is(Value::Kind::kNone)) {
    style.indent = indentation(given[1], call.budget);
    call.budget.spend_on_bytes(style.indent->size());
    style.item_separator = ',';
  }
  if (!given[2].is(Value::Kind::kNone)) {
    if (given[2].items().size() != 2) fault("tojson takes two separators");
    style.item_separator = given[2].items()[0].string();
    style.key_separator = given[2].items()[1].string();
  }
  return json_of(call.input, style, call.budget);
}

Value indent(const Call& call) {
  const Items given = call.bind({{"width", int64_t{4}}, {"first", false}, {"blank", false}});
  const std::string margin = indentation(given[0], call.budget);
  call.budget.spend_on_bytes(margin.size());
  const std::string source = call.input.string() + '\n';
  std::string text = given[1].is_true() ? margin : "";
  for (const std::string_view line : lines_of(source)) {
    if (line.data() != source.data())
      text.append("\n").append(given[2].is_true() || !line.empty() ? margin : "");
    text += line;
    call.budget.check_size(text.size());
  }
  return text;
}

std::optional<double> number_in(const Value& value) {
  if (value.is_number() || value.is(Value::Kind::kUndefined)) return value.number();
  if (!value.is(Value::Kind::kString)) return std::nullopt;
  std::string_view text = stripped(value.string());
  if (text.starts_with('+')) text.remove_prefix(1);
  return parse_exactly<double>(text);
}

Value to_float(const Call& call) {
  const Value otherwise = call.bind({{"default", 0.0}})[0];
  const std::optional<double> number = number_in(call.input);
  return number ? *number : otherwise;
}

Value to_integer(const Call& call) {
  Value otherwise = call.bind({{"default", int64_t{0}}})[0];
  if (call.input.is_whole()) return call.input.integer();
  const std::optional<double> number = number_in(call.input);
  if (!number || std::isnan(*number)) return otherwise;
  if (std::abs(*number) >= 0x1p53) fault("the filter \"int\" is not supported for more than 53 bits");
  return static_cast<int64_t>(*number);
}

Value items(const Call& call) {
  if (call.alone().is(Value::Kind::kUndefined)) return {Items(), ListKind::kGenerator};
  call.input.entries();  // refuses all but a dict
  return {call_method("items", call).items(), ListKind::kGenerator};
}

Value outermost(const Call& call, Side side) {
  const Items all = items_in(call.alone(), call.budget);
  if (all.empty()) return {};
  return side == Side::kLeft ? all.front() : all.back();
}

Value to_string(const Call& call) {
  return call.alone().is(Value::Kind::kString) ? call.input : text_of(call.input);
}

}  // namespace

Filter filter_named(std::string_view name) {
  static const std::map<std::string_view, Filter> known{
      {"capitalize", [](const Call& call) { return on_text("capitalize", call); }},
      {"count", length},
      {"d", fallback},
      {"default", fallback},
      {"dictsort", filters::dictsort},
      {"first", [](const Call& call) { return outermost(call, Side::kLeft); }},
      {"float", to_float},
      {"indent", indent},
      {"int", to_integer},
      {"items", items},
      {"join", filters::join},
      {"last", [](const Call& call) { return outermost(call, Side::kRight); }},
      {"length", length},
      {"list", [](const Call& call) { return Value(items_in(call.alone(), call.budget)); }},
      {"lower", [](const Call& call) { return on_text("lower", call); }},
      {"map", filters::map},
      {"reject", [](const Call& call) { return filters::select(call, false, false); }},
      {"rejectattr", [](const Call& call) { return filters::select(call, false, true); }},
      {"replace", replace},
      {"reverse", filters::reverse},
      {"safe", [](const Call& call) { return Value::markup(text_of(call.alone())); }},
      {"select", [](const Call& call) { return filters::select(call, true, false); }},
      {"selectattr", [](const Call& call) { return filters::select(call, true, true); }},
      {"sort", filters::sort},
      {"string", to_string},
      {"tojson", tojson},
      {"trim", [](const Call& call) { return on_text("strip", call); }},
      {"unique", filters::unique},
      {"upper", [](const Call& call) { return on_text("upper", call); }}};
  const auto filter = known.find(name);
  if (filter == known.end()) fault("the filter \"{:.100}\" is not supported", name);
  return filter->second;
}

}  // namespace ringtune::chat
