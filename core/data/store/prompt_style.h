#pragma once

#include <string>

namespace ringtune {

// How training put its prompts, so that a plain prompt is put likewise later.
struct PromptStyle {
  enum class Form { kPlain, kChat, kAlpaca };

  Form form = Form::kPlain;
  std::string system_prompt;  // that all training chats began with
};

}  // namespace ringtune
