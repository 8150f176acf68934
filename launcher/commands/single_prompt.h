#pragma once

#include "core/support/memory_file.h"
#include "launcher/commands/command.h"
#include "launcher/job/loaded_model.h"

// What `predict --prompt` and `chat` share.
namespace ringtune {

// A job to predict needs a file. This is one of a single row.
class SinglePrompt {
 public:
  // Rejects several ranks.
  SinglePrompt(const Communicator& world, const std::string& text);

  // The options with this in place of predict_file, and without those that name columns.
  FrozenOptions given_to(const FrozenOptions& asked) const;

 private:
  MemoryFile file_;
};

// Unlike predict, chat takes a model that ringtune has not trained for a chat model.
FrozenOptions as_chat_by_default(Communicator& world, const FrozenOptions& asked);

// Writes the answer to standard output as it grows, and then a line break.
std::string print_answer(LoadedModel& model, const Prompt& prompt);

}  // namespace ringtune
