#include "core/support/own_files.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <regex>

#include "core/support/digest.h"
#include "core/support/json.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

bool matches(const std::string& text, const char* pattern) {
  return std::regex_match(text, std::regex(pattern));
}

bool is_name_in_a_result(const std::string& name) {
  static const std::regex names(
      R"((adapter_config|config|generation_config|ringtune|special_tokens_map|tokenizer|tokenizer_config)\.json|)"
      R"((video_pre|pre)?processor_config\.json|(model|adapter)\.gguf|Modelfile|)"
      R"((adapter_model|reference_adapter|model|model-\d+-of-\d+)\.safetensors|model\.safetensors\.index\.json|chat_template\.jinja)");
  return std::regex_match(name, names);
}

std::string start_of(const Path& path, size_t bytes) {
  std::string text(bytes, '\0');
  text.resize(std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  return text;
}

Json json_in(const Path& path) {
  std::error_code absent;
  return Json::parse(fs::is_regular_file(path, absent) ? read_file(path) : "", nullptr,
                     /*allow_exceptions=*/false);
}

Checksums read_checksums(const Path& folder) {
  Checksums checksums;
  std::ifstream lines(folder / kChecksumFile);
  for (std::string digest, name; lines >> digest >> name;) checksums.emplace(name, digest);
  return checksums;
}

// A checkpoint, a copy that lost its hidden files, or the result of release 0.1.0.
bool holds_result_without_checksums(const Path& folder) {
  std::error_code absent;
  return !fs::exists(folder / kChecksumFile, absent) &&
         json_in(folder / "ringtune.json").contains("bnb_4bit_use_double_quant");
}

bool is_own_result_file(const Path& path) {
  return holds_result_without_checksums(path.parent_path()) ||
         read_checksums(path.parent_path()).contains({path.filename(), digest_of_file(path)});
}

bool is_own_regular_file(const Path& path) {
  // For each of our files, a text that its first few hundred bytes hold.
  static const std::map<std::string, const char*> signs{
      {"metrics.jsonl", R"(^\{"step":\d+,"epoch":[^,]*,"(loss|eval_))"},
      {"report.html", R"(content="default-src 'none'; style-src 'unsafe-inline'; img-src data:")"},
      {"job.sbatch", "\n# Written by ringtune "},
      {kLockFile, "^[0-9a-f]{32} "},
      {kChecksumFile, "^[0-9a-f]{64}  "}};
  const std::string name = path.filename();
  if (is_name_in_a_result(name)) return is_own_result_file(path);
  if (name == "README.md")
    return start_of(path, 1U << 16U).find("<!-- Written by ringtune.") != std::string::npos;
  if (name.ends_with(".partial"))
    return matches(
        name,
        R"((summary\.json|metrics\.jsonl|report\.html|README\.md|\.ringtune\.sha256)\.[0-9a-f]{8}\.partial)");
  if (name != "summary.json" && !signs.contains(name)) return false;
  if (fs::is_empty(path)) return true;
  return signs.contains(name) ? std::regex_search(start_of(path, 300), std::regex(signs.at(name)))
                              : is_own_summary(read_file(path));
}

bool is_own_folder(const Path& folder) {
  const auto holds_only = [&](const auto& belongs) {
    return std::ranges::all_of(fs::directory_iterator(folder),
                               [&](const Path& path) { return belongs(path); });
  };
  const std::string name = folder.filename();
  if (name == kWaitingFolder || name == kStartFolder)
    return holds_only(
        [](const Path& path) { return is_name_in_a_result(path.filename()) || is_own_file(path); });
  if (name == "runs")
    return holds_only(
        [](const Path& path) { return path.filename().string().starts_with("events.out.tfevents."); });
  return name.starts_with("checkpoint-") &&
         (fs::exists(folder / "ringtune_state.json") || fs::is_empty(folder));
}

}  // namespace

bool is_own_file(const Path& path) {
  std::error_code absent;
  const fs::file_status status = fs::symlink_status(path, absent);
  return fs::is_directory(status) ? is_own_folder(path)
                                  : fs::is_regular_file(status) && is_own_regular_file(path);
}

bool is_own_summary(std::string_view text) {
  const Json summary = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  // On storage that cannot rename, a kill may leave the summary cut off.
  if (summary.is_discarded()) return text.empty() || text.starts_with("{\n  \"status\": ");
  return summary.contains("planned_memory_bytes");
}

bool is_users_file(const Path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent)) && !is_own_file(path);
}

void add_checksums(const Path& folder, Checksums checksums) {
  if (holds_result_without_checksums(folder)) return;
  checksums.merge(read_checksums(folder));
  set_checksums(folder, checksums);
}

void set_checksums(const Path& folder, const Checksums& checksums) {
  std::string lines;
  for (const auto& [name, digest] : checksums) lines += fmt::format("{}  {}\n", digest, name);
  write_file(folder / kChecksumFile, lines);
}

}  // namespace ringtune
