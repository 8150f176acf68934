#include "core/chat/jinja/interpreter.h"
#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"

namespace ringtune::chat {
namespace {

size_t weight_of(const Variables& variables) {
  size_t bytes = 0;
  for (const auto& [name, value] : variables) bytes += value.weight();
  return bytes;
}

Value loop_variable(const Items& items, int64_t index) {
  static const Items keys{"index0",   "index",    "first", "last",   "length", "revindex", "revindex0",
                          "previtem", "nextitem", "depth", "depth0", "cycle",  "changed"};
  static const Items refused{Value::function("loop.cycle"), Value::function("loop.changed")};
  const int64_t size = std::ssize(items);
  const bool is_last = index + 1 == size;
  const Items values{index,
                     index + 1,
                     index == 0,
                     is_last,
                     size,
                     size - index,
                     size - index - 1,
                     index > 0 ? items[index - 1] : Value(),
                     is_last ? Value() : items[index + 1],
                     int64_t{1},
                     int64_t{0},
                     refused[0],
                     refused[1]};
  Entries entries;
  for (size_t i = 0; i < keys.size(); ++i) entries.emplace_back(keys[i], values[i]);
  return entries;
}

}  // namespace

Interpreter::Interpreter(const Variables& inputs, int& line)
    : line_(line), budget_(weight_of(inputs)), top_{.variables = inputs} {}

Rendering Interpreter::run(const Block& statements) {
  execute(statements, top_);
  if (lost_a_mark_) result_.marked.clear();
  return std::move(result_);
}

Interpreter::Flow Interpreter::execute(const Block& statements, Scope& scope) {
  const Nesting nesting(depth_, kMaxRunDepth);
  for (const Statement& statement : statements) {
    line_ = statement.line;
    budget_.spend(1);
    if (const Flow flow = execute(statement, scope); flow != Flow::kOn) return flow;
  }
  return Flow::kOn;
}

Interpreter::Flow Interpreter::execute(const Statement& statement, Scope& scope) {
  switch (statement.kind) {
    case Statement::Kind::kIf:
      return choose(statement, scope);
    case Statement::Kind::kFor:
      return loop(statement, scope);
    case Statement::Kind::kBreak:
      return Flow::kBreak;
    case Statement::Kind::kContinue:
      return Flow::kContinue;
    case Statement::Kind::kOutput:
      write(evaluate(statement.expressions.front(), scope));
      break;
    case Statement::Kind::kSet:
      assign(statement, evaluate(statement.expressions.front(), scope), scope);
      break;
    case Statement::Kind::kCapture: {
      Scope inner{&scope};
      assign(statement, capture(statement.blocks.front(), inner), scope);
      break;
    }
    case Statement::Kind::kMacro:
      scope.variables[statement.name] = Value::macro(statement);
      break;
    case Statement::Kind::kGeneration:
      mark(statement, scope);
      break;
  }
  return Flow::kOn;
}

Interpreter::Flow Interpreter::choose(const Statement& statement, Scope& scope) {
  for (size_t i = 0; i < statement.blocks.size(); ++i) {
    if (i == statement.expressions.size() || evaluate(statement.expressions[i], scope).is_true())
      return execute(statement.blocks[i], scope);
  }
  return Flow::kOn;
}

Interpreter::Flow Interpreter::loop(const Statement& statement, Scope& scope) {
  constexpr size_t kStepsPerPass = 8;
  Items items = items_in(evaluate(statement.expressions.front(), scope), budget_);
  if (statement.expressions.size() > 1) {
    std::erase_if(items, [&](const Value& item) {
      Scope inner{&scope};
      assign(statement, item, inner);
      return !evaluate(statement.expressions.back(), inner).is_true();
    });
  }
  bool finished_a_pass = false;
  for (int64_t index = 0; index < std::ssize(items); ++index) {
    budget_.spend(kStepsPerPass);
    Scope inner{&scope, {{"loop", loop_variable(items, index)}}};
    assign(statement, items[index], inner);
    const size_t begin = result_.text.size();
    const Flow flow = execute(statement.blocks.front(), inner);
    if (const Span pass{begin, result_.text.size()}; items[index].is(Value::Kind::kDict) && pass.size() > 0) {
      Span& longest = result_.passes[items[index].identity()];
      if (pass.size() > longest.size()) longest = pass;
    }
    if (flow == Flow::kBreak) break;
    finished_a_pass = finished_a_pass || flow == Flow::kOn;
  }
  // Jinja also runs `else` when every pass was cut short.
  if (finished_a_pass || statement.blocks.size() == 1) return Flow::kOn;
  Scope inner{&scope};
  return execute(statement.blocks.back(), inner);
}

void Interpreter::mark(const Statement& statement, const Scope& scope) {
  const size_t begin = result_.text.size();
  Scope inner{&scope};
  execute(statement.blocks.front(), inner);
  result_.marked.push_back({begin, result_.text.size()});
  if (output_ != &result_.text) lost_a_mark_ = true;
}

void Interpreter::assign(const Statement& statement, const Value& value, Scope& scope) {
  const std::vector<std::string>& targets = statement.targets;
  if (!statement.name.empty()) {
    const Value owner = look_up(statement.name, scope);
    if (!owner.is(Value::Kind::kNamespace)) owner.refuse_as("a namespace");
    owner.variables()[targets.front()] = value;
    return;
  }
  const Items parts = targets.size() == 1 ? Items{value} : items_in(value, budget_);
  if (parts.size() != targets.size())
    fault("{} values are unpacked into {} names", parts.size(), targets.size());
  for (size_t i = 0; i < parts.size(); ++i) scope.variables[targets[i]] = parts[i];
}

void Interpreter::write(const Value& value) {
  const std::string text = text_of(value);
  budget_.spend_on_bytes(value.weight());
  budget_.check_size(output_->size() + text.size());
  *output_ += text;
}

std::string Interpreter::capture(const Block& statements, Scope& scope) {
  std::string text;
  std::string* outer = std::exchange(output_, &text);
  execute(statements, scope);
  output_ = outer;
  return text;
}

Value Interpreter::call_macro(const Statement& macro, const Call& call) {
  const Value absent = Value::undefined("");
  std::vector<FormalParameter> parameters;
  parameters.reserve(macro.targets.size());
  for (const std::string& name : macro.targets) parameters.push_back({name, absent});
  const Items given = call.bind(parameters);
  const size_t first_default = given.size() - macro.expressions.size();
  Scope scope{&top_};
  for (size_t i = 0; i < given.size(); ++i) {
    Value value = given[i];
    if (value.is_same_object(absent)) {
      value = i < first_default ? Value::undefined(macro.targets[i])
                                : evaluate(macro.expressions[i - first_default], scope);
    }
    scope.variables[macro.targets[i]] = value;
  }
  return capture(macro.blocks.front(), scope);
}

}  // namespace ringtune::chat
