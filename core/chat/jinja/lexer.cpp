#include "core/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "core/chat/jinja/strings.h"
#include "core/text/utf8.h"

namespace ringtune::chat {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_name(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Every line end becomes "\n", and the last one goes.
std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text();
      if (accept("{#")) {
        skip_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view wanted) { return rest_.starts_with(wanted) && !take(wanted.size()).empty(); }
  void skip_spaces() { take(rest_.size() - stripped(rest_, Side::kLeft).size()); }
  void add(Token::Kind kind, std::string_view text, Value literal = {}) {
    tokens_.push_back({kind, std::string(text), std::move(literal), line_});
  }

  void read_text() {
    size_t end = rest_.find('{');
    while (end != kNowhere && peek(end + 1) != '{' && peek(end + 1) != '%' && peek(end + 1) != '#')
      end = rest_.find('{', end + 1);
    std::string_view text = rest_.substr(0, end);
    if (end != kNowhere && peek(end + 2) == '-') {
      text = stripped(text, Side::kRight);
    } else if (end != kNowhere && peek(end + 2) != '+' && peek(end + 1) != '{') {
      const size_t line_start = text.rfind('\n') + 1;
      if ((line_start > 0 || at_line_start_) && stripped(text.substr(line_start)).empty())
        text = text.substr(0, line_start);
    }
    if (!text.empty()) add(Token::Kind::kText, text);
    take(end);
  }

  void skip_comment() {
    if (!accept("-")) accept("+");
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fault("the comment has no end");
    const char sign = end > 0 ? rest_[end - 1] : ' ';
    take(end + 2);
    if (sign == '-') skip_spaces();
    if (sign != '-' && sign != '+') accept("\n");
  }

  bool accept_close(bool is_output) {
    if (accept(is_output ? "-}}" : "-%}")) {
      skip_spaces();
      return true;
    }
    if (is_output) return accept("}}");
    return accept("+%}") || accept("%}\n") || accept("%}");
  }

  void read_tag() {
    const bool is_output = take(2) == "{{";
    add(is_output ? Token::Kind::kOpenOutput : Token::Kind::kOpenTag, "");
    if (!accept("-")) accept("+");
    const int first_line = line_;
    open_brackets_ = 0;
    for (skip_spaces(); open_brackets_ > 0 || !accept_close(is_output); skip_spaces()) {
      if (rest_.empty()) {
        line_ = first_line;
        fault("the tag, or a bracket in it, has no end");
      }
      read_token();
    }
    tokens_.push_back({Token::Kind::kClose, is_output ? "}}" : "%}", {}, tokens_.back().line});
  }

  void read_token() {
    if (is_digit(peek())) {
      read_number();
    } else if (peek() == '"' || peek() == '\'') {
      read_string();
    } else if (is_in_name(peek())) {
      read_name();
    } else {
      read_symbol();
    }
  }

  void read_name() {
    const std::string_view name = take(std::ranges::find_if_not(rest_, is_in_name) - rest_.begin());
    // The text after `raw` need not be made of tokens, so the lexer must refuse it before the parser can.
    if (name == "raw" && tokens_.back().kind == Token::Kind::kOpenTag)
      fault("the tag \"raw\" is not supported");
    add(Token::Kind::kName, name);
  }

  void read_symbol() {
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (!accept(symbol)) continue;
      add(Token::Kind::kSymbol, symbol);
      return;
    }
    if (std::string_view("+-*/%~<>=.,:|()[]{}").find(peek()) == kNowhere)
      fault("the character \"{}\" is not expected", text::character_at(rest_, 0));
    if (peek() == '(' || peek() == '[' || peek() == '{') ++open_brackets_;
    if (peek() == ')' || peek() == ']' || peek() == '}') --open_brackets_;
    add(Token::Kind::kSymbol, take(1));
  }

  size_t end_of_digits(size_t at) const {
    while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
    return at;
  }

  void read_number() {
    const size_t whole = end_of_digits(0);
    size_t end = whole;
    if (tokens_.back().text != ".") {  // in pairs.0.1, these are two indices
      if (peek(end) == '.' && is_digit(peek(end + 1))) end = end_of_digits(end + 1);
      const size_t exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
      if ((peek(end) == 'e' || peek(end) == 'E') && is_digit(peek(exponent))) end = end_of_digits(exponent);
    }
    std::string digits(take(end));
    std::erase(digits, '_');
    const auto parsed = [&](auto number) {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
        fault("the number {:.40} is out of range", digits);
      return Value(number);
    };
    add(Token::Kind::kLiteral, digits, end == whole ? parsed(int64_t{0}) : parsed(0.0));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) {
        line_ = first_line;
        fault("the string has no end");
      }
      text += accept("\\") ? read_escape() : std::string(take(1));
    }
    add(Token::Kind::kLiteral, "a string", std::move(text));
  }

  std::string read_escape() {
    if (const size_t index = std::string_view("nrtabfv\\'\"").find(peek()); index != kNowhere) {
      take(1);
      return {"\n\r\t\a\b\f\v\\'\""[index]};
    }
    if (accept("\n")) return "";
    if (accept("x")) return read_code(2, 16);
    if (accept("u")) return read_code(4, 16);
    if (accept("U")) return read_code(8, 16);
    if (peek() == 'N') fault("the escape \\N is not supported");
    size_t octal = 0;
    while (octal < 3 && peek(octal) >= '0' && peek(octal) <= '7') ++octal;
    return octal > 0 ? read_code(octal, 8) : "\\";
  }

  std::string read_code(size_t size, int base) {
    const std::string_view digits = take(size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, base).ptr;
    if (digits.size() < size || end != digits.end() || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      fault("an escape in the string names no character");
    std::string character;
    text::append_character(character, code);
    return character;
  }

  std::string_view rest_;
  int& line_;
  bool at_line_start_ = true;
  int open_brackets_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokens_of(std::string_view source, int& line) {
  line = 1;
  if (!text::is_utf8(source)) fault("it is not valid UTF-8");
  const std::string text = with_plain_line_ends(source);
  return Lexer(text, line).run();
}

}  // namespace ringtune::chat
