#include "launcher/job/hub_inputs.h"

#include "core/data/sources/mixture_files.h"
#include "core/hub/names.h"
#include "core/options/frozen_options.h"
#include "core/options/options.h"
#include "core/support/log.h"
#include "distributed/collectives/together.h"

namespace ringtune {

void fetch_data_sets(Communicator& world, const std::string& earlier, bool needs_train_rows,
                     Options& options) {
  if (options.data_mixture.empty()) return;
  as_first_rank(world, [&] {
    options.data_mixture =
        pinned(DataMixture::from_text(options.data_mixture),
               earlier.empty() ? DataMixture() : DataMixture::from_text(earlier), options.cache_dir)
            .as_text();
  });
  options.data_mixture = world.broadcast(options.data_mixture);
  const DataMixture mixture = DataMixture::from_text(options.data_mixture);
  node_leaders_first(world, [&] {
    const auto take = [&](Splits splits, RowSelection& selection, Words& files) {
      selection = select_rows(mixture, splits, options.cache_dir, "the data set");
      if (!selection.parts.empty()) files = files_of(selection);
    };
    if (needs_train_rows) take(Splits::kTrain, options.train_selection, options.train_file);
    if (options.eval_split == 0 && !options.flagged.contains("eval_file"))
      take(Splits::kEval, options.eval_selection, options.eval_file);
  });
  std::set<std::string> told;
  for (const DatasetSource& part : mixture.parts) {
    if (is_commit(part.revision) && told.insert(part.name).second)
      log::note(fmt::format("Data set: {} at commit {}", part.name, part.revision));
  }
}

void fetch_chat_template(Options& options) {
  const std::string& name = options.chat_template;
  const bool names_file = name.ends_with(".jinja") || name.ends_with(".j2") || name.ends_with(".json");
  if (std::error_code absent; name.find('/') == std::string::npos || names_file || !is_repo_name(name) ||
                              std::filesystem::exists(name, absent))
    return;
  const ModelFiles owner(name, "main", options.cache_dir);
  // The tokenizer declares the tokens that the template needs.
  for (const char* file : {"chat_template.jinja", "tokenizer.json"}) owner.find(file);
  options.fetched_template = owner.require("tokenizer_config.json").parent_path();
}

void fetch_other_inputs(Communicator& world, const FrozenOptions& options) {
  Options inputs = options.all();
  node_leaders_first(world, [&] { fetch_chat_template(inputs); });
  fetch_data_sets(world, "", /*needs_train_rows=*/true, inputs);
}

ModelFiles tokenizer_source(const ModelFiles& model, const ModelOptions& options) {
  const std::string& name = options.tokenizer_name_or_path;
  return name.empty() || name == options.model_name_or_path ? model
                                                            : ModelFiles(name, "main", options.cache_dir);
}

}  // namespace ringtune
