#include "core/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "core/chat/jinja/builtins.h"
#include "core/chat/jinja/printing.h"
#include "core/chat/jinja/strings.h"

namespace ringtune::chat {
namespace {

using Kind = Value::Kind;

int64_t whole_result(std::string_view operation, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  if (operation == "+") {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (operation == "-") {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (operation == "*") {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (operation == "**") {
    if (right == 0) return 1;
    const int64_t root = whole_result("**", left, right / 2);
    return whole_result("*", whole_result("*", root, root), right % 2 == 0 ? 1 : left);
  } else if (right == -1) {
    return operation == "%" ? 0 : whole_result("-", 0, left);
  } else {
    const int64_t rounds_down = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
    return operation == "%" ? left % right + rounds_down * right : left / right - rounds_down;
  }
  if (overflows) fault("integers of more than 64 bits are not supported");
  return result;
}

double float_result(std::string_view operation, double left, double right) {
  if (operation == "+") return left + right;
  if (operation == "-") return left - right;
  if (operation == "*") return left * right;
  if (operation == "/") return left / right;
  if (operation == "**") {
    const double power = std::pow(left, right);
    if (!std::isfinite(power)) fault("the power is no real number");
    return power;
  }
  double rest = std::fmod(left, right);
  if (rest != 0 && (rest < 0) != (right < 0)) rest += right;
  if (operation == "%") return std::copysign(rest, right);
  return std::copysign(std::round((left - rest) / right), left / right);
}

std::string escaped_unless_markup(const Value& text, Budget& budget) {
  std::string result = text.string();
  if (text.is_markup()) return result;
  for (const auto& [plain, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}})
    result = replaced(result, plain, entity, -1, budget);
  return result;
}

Value joined(const Value& left, const Value& right, Budget& budget) {
  if (left.is_markup() || right.is_markup())
    return Value::markup(escaped_unless_markup(left, budget) + escaped_unless_markup(right, budget));
  if (left.is(Kind::kString)) return left.string() + right.string();
  if (!right.is_list_or_tuple() || left.list_kind() != right.list_kind()) right.refuse_as(left.type_name());
  Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return {std::move(items), left.list_kind()};
}

Value repeated(const Value& part, int64_t times, Budget& budget) {
  if (times <= 0 || !part.is_true()) times = 0;
  budget.check_size(times);
  budget.check_size(times * (part.weight() - sizeof(Value)));
  if (part.is(Kind::kString)) {
    std::string text;
    while (times-- > 0) text += part.string();
    return text;
  }
  Items items;
  while (times-- > 0) items.insert(items.end(), part.items().begin(), part.items().end());
  return {std::move(items), part.list_kind()};
}

bool contains(const Value& container, const Value& wanted, Budget& budget) {
  if (container.is(Kind::kString)) return find_text(container.string(), wanted.string()) != std::string::npos;
  return std::ranges::any_of(items_in(container, budget),
                             [&](const Value& item) { return compare("==", item, wanted, budget); });
}

Value plain_item_of(const Value& object, const Value& key, Budget& budget) {
  if (object.is(Kind::kUndefined)) object.refuse_as("an object");
  if (object.is(Kind::kDict)) {
    budget.spend_on_bytes(object.entries().size() * key.weight());
    if (const Value* item = object.find(key)) return *item;
  } else if (object.is(Kind::kNamespace) && key.is(Kind::kString)) {
    const auto variable = object.variables().find(key.string());
    if (variable != object.variables().end()) return variable->second;
  } else if (key.is_whole()) {
    const auto pick = [&](const auto& items) {
      const int64_t index = key.integer() + (key.integer() < 0 ? std::ssize(items) : 0);
      return index >= 0 && index < std::ssize(items) ? Value(items[index]) : Value();
    };
    if (object.is(Kind::kString)) return pick(characters_of(object.string()));
    if (object.is(Kind::kList) && !object.is_generator()) return pick(object.items());
  }
  return {};
}

template <class Item>
std::vector<Item> sliced(const std::vector<Item>& items, const Value& start, const Value& stop,
                         int64_t step) {
  const int64_t size = std::ssize(items);
  const int64_t lowest = step < 0 ? -1 : 0;
  const int64_t highest = size + lowest;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is(Kind::kNone)) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t end = bound(stop, step < 0 ? lowest : highest);
  step = std::clamp(step, -size - 1, size + 1);
  std::vector<Item> result;
  for (int64_t at = bound(start, step < 0 ? highest : lowest); step < 0 ? at > end : at < end; at += step)
    result.push_back(items[at]);
  return result;
}

}  // namespace

Value calculate(std::string_view operation, const Value& left, const Value& right, Budget& budget) {
  if (operation == "~") return text_of(left) + text_of(right);
  const auto repeats = [](const Value& value) { return value.is(Kind::kString) || value.is_list_or_tuple(); };
  if (operation == "+" && repeats(left)) return joined(left, right, budget);
  if (operation == "*" && repeats(left)) return repeated(left, right.integer(), budget);
  if (operation == "*" && repeats(right)) return repeated(right, left.integer(), budget);
  if (operation == "%" && left.is(Kind::kString)) fault("formatting with \"%\" is not supported");
  if ((operation.starts_with('/') || operation == "%") && right.number() == 0) fault("it divides by zero");
  if (left.is_whole() && right.is_whole() && operation != "/" && (operation != "**" || right.integer() >= 0))
    return whole_result(operation, left.integer(), right.integer());
  return float_result(operation, left.number(), right.number());
}

bool compare(std::string_view operation, const Value& left, const Value& right, Budget& budget) {
  if (operation.ends_with("in")) return contains(right, left, budget) == (operation == "in");
  budget.spend_on_bytes(std::min(left.weight(), right.weight()));
  if (operation == "==") return left == right;
  if (operation == "!=") return left != right;
  return (operation.starts_with('<') ? left < right : right < left) ||
         (operation.ends_with('=') && left == right);
}

Value attribute_of(const Value& object, const Value& name, Budget& budget) {
  return has_method(object, name.string()) ? Value::function(name.string(), object)
                                           : item_of(object, name, budget);
}

Value item_of(const Value& object, const Value& key, Budget& budget) {
  Value item = plain_item_of(object, key, budget);
  if (!item.is(Kind::kUndefined) || !key.is(Kind::kString)) return item;
  return has_method(object, key.string()) ? Value::function(key.string(), object)
                                          : Value::undefined(key.string());
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step,
               Budget& budget) {
  const int64_t stride = step.is(Kind::kNone) ? 1 : step.integer();
  if (stride == 0) fault("the step of a slice is zero");
  if (object.is(Kind::kString)) {
    budget.spend_on_bytes(object.weight() * 4);
    std::string text;
    for (const std::string_view character : sliced(characters_of(object.string()), start, stop, stride))
      text += character;
    return text;
  }
  if (!object.is(Kind::kList) || object.is_generator()) object.refuse_as("a list");
  return {sliced(object.items(), start, stop, stride), object.list_kind()};
}

Items items_in(const Value& iterable, Budget& budget) {
  Items items;
  if (iterable.is(Kind::kString)) {
    budget.spend(iterable.string().size() * 4);
    for (const std::string_view character : characters_of(iterable.string())) items.emplace_back(character);
  } else if (iterable.is(Kind::kDict)) {
    for (const auto& [key, value] : iterable.entries()) items.push_back(key);
  } else if (!iterable.is(Kind::kUndefined)) {
    items = iterable.items();
  }
  budget.spend(items.size());
  return items;
}

}  // namespace ringtune::chat
