#include <unistd.h>

#include <iostream>

#include "core/support/activity.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "launcher/commands/single_prompt.h"
#include "launcher/job/job_data.h"
#include "launcher/job/job_result.h"

namespace ringtune {
namespace {

// Nothing at the end of the input.
std::optional<std::string> next_line() {
  const activity::ExpectedWait wait;
  log::flush();
  if (isatty(STDIN_FILENO) != 0) print_result("> ");
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

Json message(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

}  // namespace

void chat_with_model(const Invocation& invocation) {
  Communicator& world = invocation.world;
  // A job needs a row to be set up with. This one is never answered.
  const SinglePrompt example(world, "Hello");
  const FrozenOptions asked =
      example.given_to(with_result_of_job(world, invocation.options, JobKind::kPredict));
  Worker worker(world, asked.device(), invocation.open_device);
  Job job = open_job(world, asked, {.kind = JobKind::kPredict, .device = worker.spec(), .is_chat = true});
  JobWeights weights(world, job);
  LoadedModel model(world, worker, job, weights);
  const PromptEncoder encoder = prompt_encoder(job);

  const bool remembers = !job.chat_template.empty();
  log::note(remembers ? "Write a message. /clear starts a new conversation, and /exit ends."
                      : "This model takes plain prompts, so each line is answered by itself. /exit ends.");
  Json opening = Json::array();
  if (!job.prompts.system_prompt.empty()) opening.push_back(message("system", job.prompts.system_prompt));
  Json messages = opening;
  const activity::PhaseScope phase({"answering"});
  for (int64_t turn = 0;; ++turn) {
    const std::string line = next_line().value_or("/exit");
    if (line == "/exit") return;
    if (line == "/clear") messages = opening;
    if (line.empty() || line == "/clear") continue;

    Json longer = messages;
    longer.push_back(message("user", line));
    std::vector<TokenId> ids;
    try {
      ids = encoder.encode(json_text(remembers ? Json{{"messages", longer}} : Json{{"text", line}}));
      const bool shares_positions = !job.model->traits().is_encoder_decoder() && job.generation;
      if (ids.empty() || (shares_positions && job.generation->most_new_tokens(std::ssize(ids)) == 0))
        reject("the prompt leaves no room for an answer.");
    } catch (const Error& error) {
      log::warn(fmt::format("{} That line is left out{}.", error.what(),
                            remembers ? "; /clear starts afresh" : ""));
      continue;
    }
    longer.push_back(message("assistant", print_answer(model, {turn, ids})));
    if (remembers) messages = std::move(longer);
  }
}

}  // namespace ringtune
