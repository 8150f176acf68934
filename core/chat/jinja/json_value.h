#pragma once

#include <string_view>

#include "core/chat/jinja/value.h"

namespace ringtune::chat {

// Keeps the order of keys, which templates print. A Fault when the text is not JSON.
Value parse_json(std::string_view json);

}  // namespace ringtune::chat
