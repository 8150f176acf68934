#include <algorithm>

#include "core/chat/jinja/expression_parser.h"

namespace ringtune::chat {
namespace {

constexpr int kMaxTagDepth = 50;

class StatementParser {
 public:
  StatementParser(std::string_view source, int& line) : in_(tokens_of(source, line), line), line_(line) {}

  Block whole() { return block({}, {}); }

 private:
  // What encloses a block.
  struct Context {
    bool in_loop = false;
    bool has_own_scope = false;
  };

  // Stops inside a tag, in front of one of `ends`.
  Block block(std::initializer_list<std::string_view> ends, Context context) {
    const Nesting nesting(depth_, kMaxTagDepth);
    const int first_line = line_;
    Block statements;
    while (in_.peek().kind != Token::Kind::kEnd) {
      const Token& token = in_.take();
      Statement& statement = statements.emplace_back(Statement{.line = token.line});
      if (token.kind == Token::Kind::kText) {
        statement.expressions.push_back({.literal = token.text});
        continue;
      }
      if (token.kind == Token::Kind::kOpenOutput) {
        statement.expressions.push_back(in_.tuple());
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.sees(end); })) {
        statements.pop_back();
        return statements;
      } else {
        read_tag(statement, context);
      }
      close();
    }
    line_ = first_line;
    if (ends.size() > 0) fault("the tag has no \"{}\"", *ends.begin());
    return statements;
  }

  void close() {
    if (in_.peek().kind != Token::Kind::kClose) in_.refuse_token("the end of the tag");
    in_.take();
  }

  void read_block(Statement& statement, std::initializer_list<std::string_view> ends, Context context) {
    in_.accept(":");
    close();
    statement.blocks.push_back(block(ends, context));
  }

  void read_scope(Statement& statement, std::string_view end) {
    read_block(statement, {end}, {.has_own_scope = true});
    in_.take();
  }

  void read_tag(Statement& statement, Context context) {
    const std::string tag = in_.name();
    if (tag == "if") {
      read_if(statement, context);
    } else if (tag == "for") {
      read_for(statement, context);
    } else if (tag == "set") {
      read_set(statement);
    } else if (tag == "macro") {
      read_macro(statement, context);
    } else if (tag == "generation") {
      statement.kind = Statement::Kind::kGeneration;
      read_scope(statement, "endgeneration");
    } else if (tag == "break" || tag == "continue") {
      if (!context.in_loop) fault("\"{}\" is outside a loop", tag);
      statement.kind = tag == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
    } else if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      fault("\"{}\" belongs to no open tag", tag);
    } else {
      fault("the tag \"{}\" is not supported", tag);
    }
  }

  void read_if(Statement& statement, Context context) {
    statement.kind = Statement::Kind::kIf;
    do {
      statement.expressions.push_back(in_.tuple(false));
      read_block(statement, {"endif", "elif", "else"}, context);
    } while (in_.accept("elif"));
    if (in_.accept("else")) read_block(statement, {"endif"}, context);
    in_.take();
  }

  void read_targets(Statement& statement) {
    const bool has_brackets = in_.accept("(");
    do {
      if (in_.sees("(")) fault("nested unpacking is not supported");
      statement.targets.push_back(in_.name());
    } while (in_.accept(","));
    if (has_brackets) in_.expect(")");
  }

  void read_for(Statement& statement, Context context) {
    statement.kind = Statement::Kind::kFor;
    read_targets(statement);
    in_.expect("in");
    statement.expressions.push_back(in_.tuple(false));
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    if (in_.accept("recursive")) fault("a \"recursive\" loop is not supported");
    read_block(statement, {"endfor", "else"}, {.in_loop = true, .has_own_scope = true});
    if (in_.accept("else")) read_block(statement, {"endfor"}, {context.in_loop, true});
    in_.take();
  }

  void read_set(Statement& statement) {
    if (in_.sees(".", 1)) {
      statement.name = in_.name();
      in_.take();
      statement.targets.push_back(in_.name());
    } else {
      read_targets(statement);
    }
    if (in_.accept("|")) fault("a filter on a \"set\" block is not supported");
    statement.kind = in_.accept("=") ? Statement::Kind::kSet : Statement::Kind::kCapture;
    if (statement.kind == Statement::Kind::kCapture) {
      read_scope(statement, "endset");
    } else {
      statement.expressions.push_back(in_.tuple());
    }
  }

  void read_macro(Statement& statement, Context context) {
    if (context.has_own_scope) fault("a \"macro\" inside a loop, a macro or a block is not supported");
    statement.kind = Statement::Kind::kMacro;
    statement.name = in_.name();
    in_.expect("(");
    while (!in_.accept(")")) {
      statement.targets.push_back(in_.name());
      if (in_.sees("=") || !statement.expressions.empty()) {
        in_.expect("=");
        statement.expressions.push_back(in_.expression());
      }
      if (!in_.sees(")")) in_.expect(",");
    }
    read_scope(statement, "endmacro");
  }

  ExpressionParser in_;
  int& line_;
  int depth_ = 0;
};

}  // namespace

Block parse_template(std::string_view source, int& line) { return StatementParser(source, line).whole(); }

}  // namespace ringtune::chat
