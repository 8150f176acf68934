#include "core/checkpoint/output_folder.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "core/checkpoint/folder_lease.h"
#include "core/options/model_options.h"
#include "core/options/output_options.h"
#include "core/options/peft_options.h"
#include "core/support/json.h"
#include "core/support/own_files.h"
#include "core/tensor_files/model_writer.h"
#include "core/weights/adapter_config.h"
#include "core/weights/frozen_copy.h"
#include "core/weights/saved_tokenizer.h"
#include "core/weights/training_record.h"

namespace ringtune {

namespace {

bool exists(const Path& folder, const std::string& name) {
  std::error_code unreadable;
  return std::filesystem::exists(folder / name, unreadable);
}

void check_writable(std::string_view option, const Path& folder) {
  const Path existing = nearest_existing(folder);
  if (std::error_code unreadable; !std::filesystem::is_directory(existing, unreadable)) {
    reject("{}: {} is not a folder. Choose another place.", option, existing.string());
  }
  // Only trying tells: root passes every permission check, also where nothing can be written.
  std::string trial = existing / ".ringtune-XXXXXX";
  if (mkdtemp(trial.data()) == nullptr) {
    const std::string cause = system_error_text();
    reject("{}: cannot write in {}: {}. Choose another place.", option, existing.string(), cause);
  }
  rmdir(trial.c_str());
}

}  // namespace

Output output_of(const FrozenOptions& options) {
  return options.peft().use_peft ? Output::kAdapter : Output::kModel;
}

Path canonical_folder(const Path& folder) {
  const Path path = std::filesystem::weakly_canonical(std::filesystem::absolute(folder));
  return path.has_filename() ? path : path.parent_path();
}

Path nearest_existing(const Path& folder) {
  std::error_code unreadable;
  Path existing = std::filesystem::absolute(folder, unreadable);
  while (!std::filesystem::exists(std::filesystem::symlink_status(existing, unreadable)) &&
         existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  return existing;
}

bool is_result_file(const std::string& name, Output output) {
  if (output == Output::kGguf)
    return name == kGgufModelFile || name == kGgufAdapterFile || name == kOllamaFile;
  if (name == kRecordFile || name == kGenerationConfigFile || std::ranges::count(kTokenizerFiles, name) > 0)
    return true;
  if (output == Output::kAdapter)
    return name == kAdapterWeightsFile || name == kAdapterConfigFile || name == kReferenceAdapterFile;
  return is_model_weights_file(name) || name == "config.json" ||
         std::ranges::count(kProcessorFiles, name) > 0;
}

bool holds_weights(const Path& folder) {
  return exists(folder, kAdapterWeightsFile) || exists(folder, "model.safetensors") ||
         exists(folder, kShardIndexFile);
}

bool holds_unfinished_run(const Path& folder) {
  if (!exists(folder, kSummaryFile)) return false;
  const std::string text = read_file(folder / kSummaryFile);
  const Json summary = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return is_own_summary(text) && (summary.is_discarded() || summary.value("status", Json()) != "completed");
}

bool has_had_checkpoint(const Path& folder) {
  return exists(folder, kSummaryFile) &&
         Json::parse(read_file(folder / kSummaryFile), nullptr, /*allow_exceptions=*/false)
             .contains("last_checkpoint");
}

void check_no_users_files(const Path& folder, Output output, bool logs) {
  std::set<std::string> names{kChecksumFile, kWaitingFolder};
  if (logs) names.insert({kSummaryFile, kMetricsFile, kReportFile, kStartFolder});
  std::error_code absent;
  for (const Path& path : std::filesystem::directory_iterator(folder, absent)) {
    if (is_result_file(path.filename(), output)) names.insert(path.filename());
  }
  std::erase_if(names, [&](const std::string& name) { return !is_users_file(folder / name); });
  if (names.empty()) return;
  reject(
      "output_dir: {} holds {}, which ringtune did not write, or which changed since. It would have to "
      "replace that, and no option allows it. Choose another folder, or move that away.",
      folder.string(), fmt::join(names, ", "));
}

void check_no_result(const FrozenOptions& options) {
  if (options.output().overwrite_output_dir) return;
  const Path folder = options.output().output_dir;
  std::vector<std::string> names{kAdapterWeightsFile, kAdapterConfigFile,  "adapter_model.bin",
                                 "config.json",       "model.safetensors", kShardIndexFile};
  // A run that failed or was killed before it saved anything has left nothing to lose.
  if (!holds_unfinished_run(folder)) {
    names.emplace_back(kSummaryFile);
    std::error_code absent;
    if (std::filesystem::file_size(folder / kMetricsFile, absent) > 0 && !absent)
      names.emplace_back(kMetricsFile);
  }
  names.insert(names.end(), {kGenerationConfigFile, kGgufModelFile, kGgufAdapterFile});
  names.insert(names.end(), kTokenizerFiles.begin(), kTokenizerFiles.end());
  for (const std::string& name : names) {
    if (!exists(folder, name)) continue;
    reject(
        "output_dir: {} already holds a result ({}). Choose another folder, or pass --overwrite_output_dir.",
        folder.string(), name);
  }
}

void check_output_folder(const FrozenOptions& options, Output output) {
  const Path folder = options.output().output_dir;
  check_writable("output_dir", folder);
  if (const Path events = options.output().events_folder(); !events.empty())
    check_writable("logging_dir", events);
  reject_if_locked(folder);

  if (output == Output::kAdapter && exists(folder, "config.json")) {
    reject(
        "output_dir: {} holds a model (config.json), and an adapter beside it would change how it loads. "
        "Choose another folder.",
        folder.string());
  }
  if (output == Output::kModel && exists(folder, kAdapterConfigFile)) {
    reject(
        "output_dir: {} holds an adapter, which would change how a model beside it loads. Choose another "
        "folder.",
        folder.string());
  }
  if (std::error_code absent; std::filesystem::equivalent(folder, options.model().model_name_or_path, absent))
    reject("output_dir: {} is the base model's own folder. Choose another one.", folder.string());
}

}  // namespace ringtune
