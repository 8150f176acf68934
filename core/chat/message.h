#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/chat/jinja/value.h"

// What a message says. It is a dict with a "role", and a "content" that is a string, none or absent.
namespace ringtune::chat {

inline constexpr std::string_view kOpensThought = "<think>";
inline constexpr std::string_view kClosesThought = "</think>";

std::string_view role_of(const Value& message);
std::string_view content_of(const Value& message);
inline bool is_answer(const Value& message) { return role_of(message) == "assistant"; }
// Each call has a "function", with a "name" and "arguments".
const Items& tool_calls_of(const Value& message);
// The function's name in a call or in a tool's schema. Empty when it has none.
std::string_view function_name_of(const Value& tool);

Value with_entry(const Value& object, const Value& key, const Value& value);
// Returns the message with `reasoning` under every key that templates read it from, or under none if it is
// empty.
Value with_reasoning(const Value& message, std::string_view reasoning);

// An answer's reasoning stands under a key of its own, or between tags at the start of its content.
struct Answer {
  explicit Answer(const Value& message);

  bool has_reasoning() const;

  std::string_view thought;
  std::string_view gap;  // the white space after the closing tag
  std::string_view text;
  bool has_tags = false;
};

enum class AnswerPart { kReasoning, kText, kToolCall };

// The first part of an answer that `written` does not hold whole.
std::optional<AnswerPart> part_missing_from(std::string_view written, const Value& message);

}  // namespace ringtune::chat
