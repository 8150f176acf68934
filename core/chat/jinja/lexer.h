#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/chat/jinja/value.h"

namespace ringtune::chat {

struct Token {
  enum class Kind { kText, kOpenOutput, kOpenTag, kClose, kName, kSymbol, kLiteral, kEnd };

  Kind kind = Kind::kEnd;
  std::string text;
  Value literal;
  int line = 0;
};

// Splits a template as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd. After a Fault,
// `line` is its place.
std::vector<Token> tokens_of(std::string_view source, int& line);

}  // namespace ringtune::chat
