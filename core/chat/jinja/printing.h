#pragma once

#include <optional>
#include <string>

#include "core/chat/jinja/value.h"

namespace ringtune::chat {

// Python's str(), except that an undefined value is empty.
std::string text_of(const Value& value);

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

std::string json_of(const Value& value, const JsonStyle& style, Budget& budget);

}  // namespace ringtune::chat
