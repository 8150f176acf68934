#include "core/chat/jinja/expression_parser.h"

#include <algorithm>

#include "core/chat/jinja/builtins.h"

namespace ringtune::chat {
namespace {

constexpr int kMaxBrackets = 50;
// A chain such as a + b + c is parsed in a loop, but is as deep as it is long.
constexpr int kMaxTreeDepth = 200;

void add_operand(Expression& parent, Expression operand) {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  if (parent.depth > kMaxTreeDepth) fault("an expression nests more than {} levels deep", kMaxTreeDepth);
  parent.operands.push_back(std::move(operand));
}

Expression around(Expression parent, Expression operand) {
  add_operand(parent, std::move(operand));
  return parent;
}

Expression literal(Value value) { return {.literal = std::move(value)}; }

}  // namespace

const Token& ExpressionParser::take() {
  const Token& token = peek();
  line_ = token.line;
  ++at_;
  return token;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse_token(fmt::format("\"{}\"", word));
}

std::string ExpressionParser::name() {
  if (peek().kind != Token::Kind::kName) refuse_token("a name");
  return take().text;
}

void ExpressionParser::refuse_token(std::string_view expected) {
  fault("{} is expected, not \"{:.40}\"", expected, take().text);
}

Expression ExpressionParser::node(Kind kind, std::string name) const {
  return {.kind = kind, .line = line_, .name = std::move(name)};
}

Expression ExpressionParser::expression() {
  const Nesting nesting(depth_, kMaxBrackets);
  Expression value = disjunction();
  while (accept("if")) {
    value = around(node(Kind::kConditional), std::move(value));
    add_operand(value, disjunction());
    add_operand(value, accept("else") ? expression() : literal({}));
  }
  return value;
}

Expression ExpressionParser::tuple(bool allows_conditional) {
  const auto item = [&] { return allows_conditional ? expression() : disjunction(); };
  Expression first = item();
  if (!sees(",")) return first;
  Expression items = around(node(Kind::kTuple), std::move(first));
  while (accept(",") && !sees(")") && peek().kind != Token::Kind::kClose) add_operand(items, item());
  return items;
}

Expression ExpressionParser::chain(Kind kind, std::initializer_list<std::string_view> operators,
                                   Rule operand) {
  Expression left = (this->*operand)();
  while (std::ranges::any_of(operators, [&](std::string_view word) { return sees(word); })) {
    left = around(node(kind, take().text), std::move(left));
    add_operand(left, (this->*operand)());
  }
  return left;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting nesting(depth_, kMaxBrackets);
  return around(node(Kind::kNot), negation());
}

Expression ExpressionParser::comparison() {
  Expression first = sum();
  const auto sees_operator = [&] {
    return sees("==") || sees("!=") || sees("<") || sees("<=") || sees(">") || sees(">=") || sees("in") ||
           (sees("not") && sees("in", 1));
  };
  if (!sees_operator()) return first;
  Expression all = around(node(Kind::kComparison), std::move(first));
  while (sees_operator()) {
    const std::string prefix = accept("not") ? "not " : "";
    all.words.push_back(prefix + take().text);
    add_operand(all, sum());
  }
  return all;
}

Expression ExpressionParser::filtered() {
  Expression value = signed_term();
  while (sees("|") || sees("is")) {
    if (take().text == "is") {
      value = test(std::move(value));
      continue;
    }
    value = around(node(Kind::kFilter, name()), std::move(value));
    filter_named(value.name);  // refuses an unknown filter, even where it would never run
    if (accept("(")) read_arguments(value);
  }
  return value;
}

Expression ExpressionParser::test(Expression input) {
  const bool is_negated = accept("not");
  Expression test = around(node(Kind::kTest, name()), std::move(input));
  test_named(test.name);
  const bool sees_name = peek().kind == Token::Kind::kName && !sees("else") && !sees("or") && !sees("and");
  if (accept("(")) {
    read_arguments(test);
  } else if (sees_name || peek().kind == Token::Kind::kLiteral || sees("[") || sees("{")) {
    add_operand(test, postfixed(primary()));
  }
  if (is_negated) return around(node(Kind::kNot), std::move(test));
  return test;
}

Expression ExpressionParser::signed_term() {
  if (!sees("-") && !sees("+")) return postfixed(primary());
  const Nesting nesting(depth_, kMaxBrackets);
  Expression sign = node(Kind::kSign, take().text);
  return around(std::move(sign), signed_term());
}

Expression ExpressionParser::postfixed(Expression object) {
  while (true) {
    if (accept("(")) {
      object = around(node(Kind::kCall), std::move(object));
      read_arguments(object);
    } else if (accept("[")) {
      object = subscript(std::move(object));
    } else if (!accept(".")) {
      return object;
    } else if (peek().literal.is_whole()) {
      object = around(node(Kind::kItem), std::move(object));
      add_operand(object, literal(take().literal));
    } else {
      object = around(node(Kind::kAttribute, name()), std::move(object));
      object.literal = object.name;
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return sees(":") || sees("]") ? literal(Value::none()) : expression(); };
  Expression result = around(node(Kind::kItem), std::move(object));
  add_operand(result, sees("]") ? expression() : bound());
  if (accept(":")) {
    result.kind = Kind::kSlice;
    add_operand(result, bound());
    add_operand(result, accept(":") ? bound() : literal(Value::none()));
  }
  expect("]");
  return result;
}

Expression ExpressionParser::primary() {
  if (peek().kind == Token::Kind::kLiteral) {
    if (peek().literal.is_number()) return literal(take().literal);
    std::string text;
    while (peek().literal.is(Value::Kind::kString)) text += take().literal.string();
    return literal(std::move(text));
  }
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal(Value::none());
  if (peek().kind == Token::Kind::kName) {
    // Jinja defines these itself, so to leave them undefined would change the output unnoticed.
    for (const std::string_view word : {"varargs", "kwargs", "caller"}) {
      if (sees(word)) fault("the variable \"{}\" is not supported", take().text);
    }
    return node(Kind::kVariable, name());
  }
  if (accept("[")) return collection(Kind::kList, "]");
  if (accept("{")) return collection(Kind::kDict, "}");
  if (!accept("(")) refuse_token("a value");
  Expression inner = sees(")") ? node(Kind::kTuple) : tuple();
  expect(")");
  return inner;
}

Expression ExpressionParser::collection(Kind kind, std::string_view close) {
  Expression items = node(kind);
  while (!accept(close)) {
    add_operand(items, expression());
    if (kind == Kind::kDict) {
      expect(":");
      add_operand(items, expression());
    }
    if (!sees(close)) expect(",");
  }
  return items;
}

void ExpressionParser::read_arguments(Expression& call) {
  while (!accept(")")) {
    if (accept("*")) fault("unpacking arguments with \"*\" is not supported");
    if (sees("**")) {
      call.words.push_back(take().text);
    } else if (sees("=", 1) || !call.words.empty()) {
      call.words.push_back(name());
      expect("=");
    }
    add_operand(call, expression());
    if (!sees(")")) expect(",");
  }
}

}  // namespace ringtune::chat
