#pragma once

#include "core/chat/message.h"

namespace ringtune::chat {

// The form in which a template takes tool calls. Most take the defaults below; DeepSeek's need both flags.
struct CallStyle {
  bool has_null_content = false;    // an answer without text has None, not ""
  bool has_text_arguments = false;  // the arguments are JSON in a string, not an object

  Value applied_to(const Value& message) const;
};

}  // namespace ringtune::chat
