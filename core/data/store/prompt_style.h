#pragma once

#include <string>

namespace ringtune {

// How training formatted its prompts, so that eval and predict format a plain prompt in the same way.
struct PromptStyle {
  enum class Form { kPlain, kChat, kAlpaca };

  Form form = Form::kPlain;
  std::string system_prompt;  // that all training chats began with
};

}  // namespace ringtune
