#pragma once

#include <cstdint>
#include <vector>

#include "core/chat/jinja/value.h"

namespace ringtune {

// What a row says of training on a message.
enum class Mark : uint8_t { kNone, kTrained, kMasked };

// Reads a message in any of the usual formats. It gets a "role" in transformers' words and a "content" that
// is one text. Tool calls that are messages of their own join the answer before them. Throws a chat::Fault
// that has the cause and the fix.
void append_message(const chat::Value& given, chat::Items& messages, std::vector<Mark>& marks);

}  // namespace ringtune
