#pragma once

#include <map>
#include <string>

#include "core/data/prepare.h"

namespace ringtune {

// The chat template that a run would use, and the tokenizer's variables for it.
struct ChatSource {
  std::string text;                                   // empty when there is none
  std::string place;                                  // for messages
  std::map<std::string, std::string> special_tokens;  // bos_token and the like

  // All that decides the rendering, for a fingerprint.
  std::string facts() const;
};

// The option chat_template, or else the model's chat_template.jinja, or else its tokenizer_config.json.
ChatSource find_chat_source(const DataOptions& options, const TextModel& model);

}  // namespace ringtune
