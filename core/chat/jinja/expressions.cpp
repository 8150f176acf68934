#include "core/chat/jinja/interpreter.h"
#include "core/chat/jinja/operators.h"

namespace ringtune::chat {
namespace {

// What it costs to read or make a value without going into its parts.
size_t own_bytes(const Value& value) {
  if (value.is(Value::Kind::kList)) return value.items().size() * sizeof(Value);
  return value.is(Value::Kind::kString) ? value.weight() : 0;
}

}  // namespace

Value Interpreter::evaluate(const Expression& expression, const Scope& scope) {
  const Nesting nesting(depth_, kMaxRunDepth);
  budget_.spend(1);
  Value value = compute(expression, scope);
  budget_.check_size(value.weight());
  if (value.is(Value::Kind::kString)) budget_.spend_on_bytes(value.weight());  // for whatever reads it
  return value;
}

Value Interpreter::compute(const Expression& expression, const Scope& scope) {
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case Expression::Kind::kLiteral:
      return expression.literal;
    case Expression::Kind::kVariable:
      return look_up(expression.name, scope);
    case Expression::Kind::kAnd:
    case Expression::Kind::kOr: {
      Value left = operand(0);
      return left.is_true() == (expression.kind == Expression::Kind::kOr) ? left : operand(1);
    }
    case Expression::Kind::kConditional:
      return operand(operand(1).is_true() ? 0 : 2);
    case Expression::Kind::kComparison:
      return compare_all(expression, scope);
    default:
      break;
  }
  Items operands;
  for (size_t i = 0; i < expression.operands.size(); ++i) operands.push_back(operand(i));
  line_ = expression.line;
  Value result = combine(expression, std::move(operands));
  if (expression.kind != Expression::Kind::kAttribute && expression.kind != Expression::Kind::kItem)
    budget_.spend_on_bytes(own_bytes(result));
  return result;
}

bool Interpreter::compare_all(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands.front(), scope);
  for (size_t i = 0; i < expression.words.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1], scope);
    line_ = expression.line;
    if (!compare(expression.words[i], left, right, budget_)) return false;
    left = std::move(right);
  }
  return true;
}

Value Interpreter::combine(const Expression& expression, Items operands) {
  switch (expression.kind) {
    case Expression::Kind::kList:
      return operands;
    case Expression::Kind::kTuple:
      return {std::move(operands), ListKind::kTuple};
    case Expression::Kind::kDict: {
      Entries entries;
      for (size_t i = 0; i < operands.size(); i += 2) {
        budget_.spend_on_bytes(i * operands[i].weight());  // it is compared with each earlier key
        entries.emplace_back(operands[i], operands[i + 1]);
      }
      return entries;
    }
    case Expression::Kind::kAttribute:
      return attribute_of(operands[0], expression.literal, budget_);
    case Expression::Kind::kItem:
      return item_of(operands[0], operands[1], budget_);
    case Expression::Kind::kSlice:
      return slice_of(operands[0], operands[1], operands[2], operands[3], budget_);
    case Expression::Kind::kNot:
      return !operands[0].is_true();
    case Expression::Kind::kSign:
      if (!operands[0].is_number()) operands[0].refuse_as("a number");
      return calculate("*", operands[0], int64_t{expression.name == "-" ? -1 : 1}, budget_);
    case Expression::Kind::kBinary:
      return calculate(expression.name, operands[0], operands[1], budget_);
    default:
      return invoke(expression, std::move(operands));
  }
}

Value Interpreter::invoke(const Expression& expression, Items operands) {
  const auto first_named = operands.end() - std::ssize(expression.words);
  Call call{operands.front(), Items(operands.begin() + 1, first_named), {}, budget_};
  for (int64_t i = 0; i < std::ssize(expression.words); ++i) {
    if (expression.words[i] != "**") {
      call.named.emplace_back(expression.words[i], first_named[i]);
      continue;
    }
    budget_.spend_on_bytes(first_named[i].entries().size() * sizeof(Value));
    call.named.insert(call.named.end(), first_named[i].entries().begin(), first_named[i].entries().end());
  }
  if (expression.kind == Expression::Kind::kFilter) return filter_named(expression.name)(call);
  if (expression.kind == Expression::Kind::kTest) return test_named(expression.name)(call);

  const Value& function = operands.front();
  if (!function.is(Value::Kind::kCallable)) function.refuse_as("a function");
  if (const Statement* macro = function.definition()) return call_macro(*macro, call);
  const std::string& name = function.function_name();
  call.input = function.self();
  if (!call.input.is(Value::Kind::kUndefined)) {
    budget_.spend_on_bytes(own_bytes(call.input));
    return call_method(name, call);
  }
  if (name == "strftime_now") result_.used_date = true;
  if (name != "namespace") return call_global_function(name, call);
  const Value initial = call_global_function("dict", call);
  Variables& variables = namespaces_.emplace_back();
  for (const auto& [key, value] : initial.entries()) variables[key.string()] = value;
  return Value::namespace_of(variables);
}

Value Interpreter::look_up(std::string_view name, const Scope& scope) {
  for (const Scope* at = &scope; at != nullptr; at = at->outer) {
    if (const auto variable = at->variables.find(name); variable != at->variables.end())
      return variable->second;
  }
  return is_global_function(name) ? Value::function(name) : Value::undefined(name);
}

}  // namespace ringtune::chat
