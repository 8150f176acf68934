#pragma once

#include <deque>

#include "core/chat/jinja/builtins.h"
#include "core/chat/jinja/syntax.h"
#include "core/chat/jinja/template.h"

namespace ringtune::chat {

// One rendering of a template. After a Fault, `line` is its place.
class Interpreter {
 public:
  Interpreter(const Variables& inputs, int& line);

  Rendering run(const Block& statements);

 private:
  // Each pass of a loop, each macro call and each block has its own. An `if` has none.
  struct Scope {
    const Scope* outer = nullptr;
    Variables variables;
  };
  enum class Flow { kOn, kBreak, kContinue };

  // In statements.cpp
  Flow execute(const Block& statements, Scope& scope);
  Flow execute(const Statement& statement, Scope& scope);
  Flow choose(const Statement& statement, Scope& scope);
  Flow loop(const Statement& statement, Scope& scope);
  void mark(const Statement& statement, const Scope& scope);
  void assign(const Statement& statement, const Value& value, Scope& scope);
  void write(const Value& value);
  std::string capture(const Block& statements, Scope& scope);
  Value call_macro(const Statement& macro, const Call& call);

  // In expressions.cpp
  Value evaluate(const Expression& expression, const Scope& scope);
  Value compute(const Expression& expression, const Scope& scope);
  Value combine(const Expression& expression, Items operands);
  bool compare_all(const Expression& expression, const Scope& scope);
  Value invoke(const Expression& expression, Items operands);
  static Value look_up(std::string_view name, const Scope& scope);

  int& line_;
  Budget budget_;
  Scope top_;
  std::deque<Variables> namespaces_;
  Rendering result_;
  std::string* output_ = &result_.text;
  bool lost_a_mark_ = false;
  int depth_ = 0;
};

// The most levels of expressions, tags and macro calls, counted together.
inline constexpr int kMaxRunDepth = 500;

}  // namespace ringtune::chat
