#include "launcher/commands/single_prompt.h"

#include <unistd.h>

#include "core/options/options.h"
#include "core/support/json.h"
#include "core/support/log.h"

namespace ringtune {

SinglePrompt::SinglePrompt(const Communicator& world, std::string text)
    : text_(std::move(text)), file_(json_text(Json{{"text", text_}})) {
  if (world.size() > 1)
    throw SharedError(ExitStatus::kBadInput,
                      "one prompt takes one process. Start it without a launcher or nproc.");
}

FrozenOptions SinglePrompt::given_to(const FrozenOptions& asked) const {
  Options options = asked.all();
  options.prompt = text_;
  options.predict_file = {file_.path()};
  options.encoding = DataOptions().encoding;
  options.keep_columns.clear();
  for (std::string* name : {&options.text_column, &options.text_pair_column, &options.prompt_column,
                            &options.prompt_template, &options.completion_column, &options.messages_column})
    name->clear();
  options.flagged.emplace("prompt_template");
  return FrozenOptions(options);
}

std::string print_answer(LoadedModel& model, const Prompt& prompt) {
  log::end_status();
  const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  std::string answer = model.stream(prompt, [&](std::string_view piece) {
    print_result(is_terminal ? log::printable(piece) : std::string(piece));
  });
  print_result("\n");
  return answer;
}

}  // namespace ringtune
