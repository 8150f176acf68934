#include "core/text/pattern.h"

#include "core/text/utf8.h"

namespace ringtune::text {

Pattern regex_pattern(const std::string& expression) {
  return [regex = Regex(expression, Regex::Syntax::kOniguruma)](std::string_view text) {
    return regex.find_all(text);
  };
}

Pattern literal_pattern(std::string literal) {
  if (literal.empty()) return regex_pattern("");  // matches between characters, not between bytes
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<TextRange> matches;
    for (size_t at = text.find(literal); at != std::string_view::npos;
         at = text.find(literal, at + literal.size())) {
      matches.push_back({at, at + literal.size()});
    }
    return matches;
  };
}

Pattern character_pattern(CharacterSet members) {
  return [members = std::move(members)](std::string_view text) {
    std::vector<TextRange> matches;
    for (size_t at = 0; at < text.size(); at += character_size(text[at])) {
      const std::string_view character = character_at(text, at);
      if (members.contains(code_of(character))) matches.push_back({at, at + character.size()});
    }
    return matches;
  };
}

}  // namespace ringtune::text
