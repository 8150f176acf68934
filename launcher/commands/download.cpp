#include <nlohmann/json.hpp>

#include "core/hub/weight_files.h"
#include "core/options/model_options.h"
#include "core/options/output_options.h"
#include "core/support/activity.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/weights/saved_tokenizer.h"
#include "distributed/collectives/together.h"
#include "launcher/commands/command.h"
#include "launcher/job/hub_inputs.h"
#include "launcher/job/job.h"
#include "models/families.h"

namespace ringtune {
namespace {

// Also learns which files the model lacks, so that no later command has to ask.
ModelFiles fetch(const FrozenOptions& options) {
  ModelFiles files(options.model().model_name_or_path, options.model().model_revision,
                   options.model().cache_dir);
  const JsonFields config(files.require("config.json"));
  // The small files come first: a model that cannot be trained is not worth its gigabytes.
  const bool is_wrapped = declare_model(config)->traits().is_wrapped;
  const TokenizerFiles tokenizer(tokenizer_source(files, options.model()), config, options.model().adapter);
  files.find("generation_config.json");
  for (const char* name : kProcessorFiles) {
    if (is_wrapped) files.find(name);
  }
  if (!options.model().random_init) open_weight_files(files);
  return files;
}

}  // namespace

void download(const Invocation& invocation) {
  Communicator& world = invocation.world;
  FrozenOptions options = invocation.options;
  const activity::PhaseScope phase({"fetching the model"});
  std::string commit;
  Path folder;
  node_leaders_first(world, [&] {
    options = resolve_base_model(invocation.options);
    if (options.model().model_name_or_path.empty())
      reject("no model was given. Pass --model_name_or_path with a name on the Hub.");
    const ModelFiles files = fetch(options);
    commit = files.commit();
    folder = files.require("config.json").parent_path();
  });
  fetch_other_inputs(world, options);
  require_same(world, "the commit of their model", commit);

  as_first_rank(world, [&] {
    const std::string& name = options.model().model_name_or_path;
    log::note(commit.empty()
                  ? fmt::format("{} is a folder, and is whole. There is nothing to download.", name)
                  : fmt::format(
                        "{} is in the cache at commit {}. With HF_HUB_OFFLINE=1, train takes it from there.",
                        name, commit));
    const nlohmann::ordered_json result{
        {"model", name}, {"commit", commit.empty() ? Json() : Json(commit)}, {"folder", folder.string()}};
    print_result((options.output().json ? json_text(result) : folder.string()) + "\n");
  });
}

}  // namespace ringtune
