#pragma once

#include <initializer_list>

#include "core/chat/jinja/lexer.h"
#include "core/chat/jinja/syntax.h"

namespace ringtune::chat {

// A cursor in the tokens, which reads expressions with Jinja's precedence. `line` follows it.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& take();
  // These compare the coming tokens with a name or a symbol.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string name();
  [[noreturn]] void refuse_token(std::string_view expected);

  Expression expression();
  // An expression, or several with commas. In a `for` or `if` tag, `if` starts no conditional.
  Expression tuple(bool allows_conditional = true);

 private:
  using Kind = Expression::Kind;
  using Rule = Expression (ExpressionParser::*)();

  Expression node(Kind kind, std::string name = "") const;
  Expression chain(Kind kind, std::initializer_list<std::string_view> operators, Rule operand);
  Expression disjunction() { return chain(Kind::kOr, {"or"}, &ExpressionParser::conjunction); }
  Expression conjunction() { return chain(Kind::kAnd, {"and"}, &ExpressionParser::negation); }
  Expression negation();
  Expression comparison();
  Expression sum() { return chain(Kind::kBinary, {"+", "-"}, &ExpressionParser::concatenation); }
  Expression concatenation() { return chain(Kind::kBinary, {"~"}, &ExpressionParser::product); }
  Expression product() { return chain(Kind::kBinary, {"*", "/", "//", "%"}, &ExpressionParser::power); }
  Expression power() { return chain(Kind::kBinary, {"**"}, &ExpressionParser::filtered); }
  Expression filtered();
  Expression test(Expression input);
  Expression signed_term();
  Expression postfixed(Expression object);
  Expression subscript(Expression object);
  Expression primary();
  Expression collection(Kind kind, std::string_view close);
  void read_arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int& line_;
  int depth_ = 0;
};

}  // namespace ringtune::chat
