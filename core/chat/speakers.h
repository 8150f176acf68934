#pragma once

#include "core/chat/chat_format.h"

namespace ringtune::chat {

// Throws a Fault when messages of one role have different names, and the rendered chat would not show who
// says what. A role with a single name loses nothing, and a tool's name only repeats its call.
void require_distinct_speakers(const ChatFormat& format, const Conversation& chat);

}  // namespace ringtune::chat
