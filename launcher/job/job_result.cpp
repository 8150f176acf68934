#include "launcher/job/job_result.h"

#include <algorithm>

#include "core/checkpoint/checkpoint_store.h"
#include "core/checkpoint/output_folder.h"
#include "core/options/options.h"
#include "core/options/parse.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/support/words.h"
#include "core/weights/adapter_config.h"
#include "distributed/collectives/together.h"

namespace ringtune {
namespace {

enum class Result { kNone, kAdapter, kModel };

bool describes_training(const Options& options) {
  if (!options.train_file.empty() || !options.data_mixture.empty()) return true;
  // Its data may come from a flag. But a file with an adapter and no data is about that adapter.
  const auto is_given = [&](const std::string& name) { return options.given.contains(name); };
  return options.adapter.empty() &&
         std::ranges::any_of(
             split_words("output_dir learning_rate num_train_epochs max_steps use_peft lora_r"), is_given);
}

bool may_mean_result(const Options& options, JobKind kind) {
  const bool names_job =
      !options.config_file.empty() || (kind != JobKind::kMerge && options.given.contains("output_dir"));
  return names_job && describes_training(options) && !options.flagged.contains("adapter");
}

// The base model of the run in a folder. Empty when the folder does not say.
std::string base_of_run_in(const Path& folder) {
  if (std::error_code absent; !exists(folder / kSummaryFile, absent)) return "";
  const Json summary = Json::parse(read_file(folder / kSummaryFile), nullptr, /*allow_exceptions=*/false);
  const Json::json_pointer model("/options/model_name_or_path");
  return summary.contains(model) && summary[model].is_string() ? summary[model].get<std::string>() : "";
}

bool may_be_same_model(const std::string& first, const std::string& second) {
  std::error_code absent;
  return first.empty() || second.empty() || first == second ||
         std::filesystem::equivalent(first, second, absent);
}

Result find_result(const Options& options, JobKind kind, const Path& folder) {
  const std::string base = base_of_run_in(folder);
  if (!may_be_same_model(base, options.model_name_or_path)) {
    if (options.flagged.contains("model_name_or_path") || !options.given.contains("output_dir"))
      return Result::kNone;
    reject(
        "{0} holds a run on {1}, and the job's model is {2}. Pass --adapter or --model_name_or_path with the "
        "weights to use; --adapter null takes {2} as it is.",
        folder.string(), base, options.model_name_or_path);
  }
  if (holds_weights(folder)) {
    if (holds_unfinished_run(folder))
      log::warn(fmt::format("the run in {} has not finished, so its weights are not the final ones.",
                            folder.string()));
    std::error_code absent;
    return exists(folder / kAdapterConfigFile, absent) ? Result::kAdapter : Result::kModel;
  }
  if (const auto checkpoints = CheckpointStore(folder).list(); !checkpoints.empty()) {
    reject("the run in {} has not finished. Resume it, or pass --{} {} to use a checkpoint{}.",
           folder.string(), options.use_peft ? "adapter" : "model_name_or_path",
           checkpoints.front().folder.string(),
           kind == JobKind::kMerge ? "" : ", or --adapter null for the untuned model");
  }
  return Result::kNone;
}

// In a job's file, load_in_4bit and max_length are meant for training, so they do not count as given here.
void set_aside_training_settings(Options& options, JobKind kind) {
  const char* name = kind == JobKind::kMerge ? "load_in_4bit" : "max_length";
  if (!options.flagged.contains(name)) options.given.erase(name);
}

Result result_to_merge(Result found, const Options& options, const std::string& folder) {
  if (found == Result::kModel && options.adapter.empty())
    reject("{} holds a whole model already, so there is nothing to merge.", folder);
  if (found == Result::kAdapter && !options.flagged.contains("output_dir"))
    reject("no place for the merged model was given: {} holds the adapter. Pass --output_dir.", folder);
  return found == Result::kModel ? Result::kNone : found;
}

void take_result(Options& options, const std::string& folder, bool is_adapter) {
  options.use_peft = is_adapter;
  options.adapter = is_adapter ? folder : "";
  if (!options.flagged.contains("model_name_or_path")) options.given.erase("model_name_or_path");
  if (is_adapter) return;
  options.model_name_or_path = folder;
  options.random_init = false;
}

}  // namespace

FrozenOptions with_result_of_job(Communicator& world, const FrozenOptions& asked, JobKind kind) {
  Options options = asked.all();
  if (!options.config_file.empty() && describes_training(options)) set_aside_training_settings(options, kind);
  std::string folder = options.output_dir;
  Result result = Result::kNone;
  as_first_rank(world, [&] {
    if (!may_mean_result(options, kind)) return;
    // merge's own output_dir is a flag that hides the job's.
    if (kind == JobKind::kMerge) folder = output_dir_of_file(options.config_file);
    result = find_result(options, kind, folder);
    if (kind == JobKind::kMerge) {
      result = result_to_merge(result, options, folder);
    } else if (result == Result::kNone) {
      log::note(fmt::format("Weights: {} as it is. {} holds nothing that was trained from it.",
                            options.adapter.empty() ? options.model_name_or_path : options.adapter, folder));
    }
  });
  result = world.broadcast(result);
  if (result == Result::kNone) return FrozenOptions(options);
  take_result(options, folder, result == Result::kAdapter);
  log::note(fmt::format("Weights: the {} that this job trained, in {}{}",
                        result == Result::kAdapter ? "adapter" : "model", folder,
                        kind == JobKind::kMerge ? "" : ". --adapter null takes the untuned model instead."));
  return FrozenOptions(options);
}

}  // namespace ringtune
