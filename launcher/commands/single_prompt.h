#pragma once

#include "core/support/memory_file.h"
#include "launcher/commands/command.h"
#include "launcher/job/loaded_model.h"

// What `predict --prompt` and `chat` share.
namespace ringtune {

// One prompt as a file in memory, since a job reads its rows from files.
class SinglePrompt {
 public:
  // Rejects several ranks.
  SinglePrompt(const Communicator& world, std::string text);

  // The options with this in place of predict_file, and without those that name columns.
  FrozenOptions given_to(const FrozenOptions& asked) const;

 private:
  std::string text_;
  MemoryFile file_;
};

// Writes the answer to standard output as it grows, and then a line break.
std::string print_answer(LoadedModel& model, const Prompt& prompt);

}  // namespace ringtune
