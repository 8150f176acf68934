#include "launcher/run/publishing.h"

#include <algorithm>
#include <deque>
#include <sstream>

#include "core/checkpoint/output_folder.h"
#include "core/hub/upload.h"
#include "core/report/model_card.h"
#include "core/support/activity.h"
#include "core/support/log.h"
#include "core/support/memory_file.h"
#include "core/support/ordered_json.h"
#include "core/support/own_files.h"
#include "core/support/shell.h"
#include "core/weights/adapter_config.h"
#include "core/weights/training_record.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

HubUploader open_repository(const OutputOptions& options) {
  const std::string folder = canonical_folder(options.output_dir).filename();
  return {options.hub_model_id.empty() ? folder : options.hub_model_id, options.hub_revision,
          options.hub_private_repo};
}

// A base model's name is a Hub name only if a commit goes with it.
std::string public_settings(const Path& file) {
  OrderedJson settings = parse_in_order(without_python_constants(read_file(file)));
  if (!settings.is_object()) reject("{} is not a JSON object. Restore it.", file.string());
  const OrderedJson before = settings;
  const auto has = [&](const char* key) { return settings.value(key, OrderedJson()).is_string(); };
  if (has("base_model_name_or_path") && !has("revision")) settings["base_model_name_or_path"] = nullptr;
  if (!has("reference_commit")) settings.erase("reference_model");
  // The system prompt was taken from the rows.
  for (const char* key : {"system_prompt", "_name_or_path", "name_or_path"}) settings.erase(key);
  for (const auto& [key, value] : before.items()) {
    if (key.ends_with("_file") && value.is_string()) settings.erase(key);
  }
  if (settings.contains("text_config") && settings["text_config"].is_object())
    settings["text_config"].erase("_name_or_path");
  return settings == before ? read_file(file) : json_text(settings, 2) + "\n";
}

// The card has each path as a JSON string, at a known place in its line.
std::string public_card(const std::string& card, const std::string& repository) {
  const bool is_base_on_hub = card.starts_with("---\nbase_model: ");
  std::string text;
  std::istringstream lines(card);
  bool names_base = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("train_file: ") || line.starts_with("eval_file: ")) continue;
    if (line.starts_with("model_name_or_path: ") && !is_base_on_hub) continue;
    if (line.starts_with("folder = ")) line = "folder = " + json_text(Json(repository));
    if (names_base && !is_base_on_hub) line = "    \"PATH/OF/THE/BASE/MODEL\",";
    names_base = line.starts_with("base = ") && line.ends_with("from_pretrained(");
    text += line + "\n";
  }
  return text;
}

std::string command_to_repeat(const OutputOptions& options) {
  std::string command = "ringtune upload --output_dir=" + for_bash(options.output_dir);
  if (!options.hub_model_id.empty()) command += " --hub_model_id=" + for_bash(options.hub_model_id);
  if (!options.hub_revision.empty()) command += " --hub_revision=" + for_bash(options.hub_revision);
  return options.hub_private_repo ? command : command + " --hub_private_repo=false";
}

void warn_on_failure(const OutputOptions& options, std::string_view consequence,
                     const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    log::warn(fmt::format("push_to_hub: {} {}; to upload it, run: {}", error.what(), consequence,
                          command_to_repeat(options)));
  }
}

}  // namespace

std::string publish_result(const OutputOptions& options) {
  const activity::PhaseScope phase({"uploading the result"});
  const Path folder = options.output_dir;
  if (!holds_weights(folder))
    reject("output_dir: {} holds no adapter or model. Name the folder that train or merge wrote.",
           folder.string());
  const Output output = exists(folder / kAdapterConfigFile) ? Output::kAdapter : Output::kModel;
  HubUploader repository = open_repository(options);

  std::deque<MemoryFile> copies;
  const auto copy_with = [&](const std::string& text) { return copies.emplace_back(text).path(); };
  std::vector<FileToUpload> files;
  for (const Path& file : fs::directory_iterator(folder)) {
    const std::string name = file.filename();
    // Any other README may be the notes of the folder's owner.
    if (name == kModelCardFile && is_own_file(file)) {
      files.push_back({name, copy_with(public_card(read_file(file), repository.name()))});
    } else if (is_result_file(name, output)) {
      const bool holds_settings = name.ends_with("config.json") || name == kRecordFile;
      files.push_back({name, holds_settings ? copy_with(public_settings(file)) : file});
    }
  }
  std::ranges::sort(files, {}, &FileToUpload::name);
  repository.commit(files, "Upload the result of training with ringtune");
  log::note(fmt::format("Uploaded {} files to {}", files.size(), repository.address()));
  return repository.address();
}

void prepare_to_publish(const OutputOptions& options) {
  warn_on_failure(options, "The run goes on, and its result will be in output_dir",
                  [&] { log::note("The result will be uploaded to " + open_repository(options).address()); });
}

void try_to_publish(const OutputOptions& options) {
  warn_on_failure(options, "The result is whole in output_dir", [&] { publish_result(options); });
}

}  // namespace ringtune
