#include "core/data/read/data_files.h"

#include <glob.h>

#include <algorithm>

#include "core/data/read/partitions.h"
#include "core/support/error.h"
#include "core/support/json.h"
#include "core/support/own_files.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

// Whether a file is a tool's bookkeeping, such as Spark's _SUCCESS, _temporary and .crc files.
bool is_hidden(const Path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || (name.starts_with('_') && !is_partition_folder(path));
}

void reject_delta_table(Path folder, std::string_view option) {
  std::error_code error;
  while (is_partition_folder(folder)) folder = folder.parent_path();
  if (!fs::exists(folder / "_delta_log", error)) return;
  reject(
      "{0}: {1} is a Delta table, whose files hold deleted rows too. Export it with Spark to Parquet first: "
      R"(spark.read.format("delta").load("{1}").write.parquet("FOLDER"))",
      option, folder.empty() ? "." : folder.string());
}

std::vector<Path> matches_of(const std::string& pattern, std::string_view option) {
  std::error_code error;
  if (fs::exists(pattern, error)) return {pattern};  // a real name may contain [ or *
  if (error)
    reject("{}: cannot read {}: {}. Check the path and its permissions.", option, pattern, error.message());

  glob_t found{};
  std::vector<Path> paths;
  if (glob(pattern.c_str(), GLOB_TILDE_CHECK | GLOB_NOSORT, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  if (!is_hidden(pattern)) std::erase_if(paths, is_hidden);
  std::erase_if(paths, is_own_file);
  if (paths.empty()) {
    reject("{}: {} {}. Check the path; a relative one starts from {}.", option, pattern,
           pattern.find_first_of("*?[") == std::string::npos ? "does not exist" : "matches no file",
           fs::current_path(error).string());
  }
  std::ranges::sort(paths);  // glob's own order depends on the locale, which may differ between nodes
  return paths;
}

void add_file(const Path& path, std::string_view option, DataFiles& files) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) reject("{}: cannot read {}: {}. Check the path.", option, path.string(), error.message());
  if (!fs::is_regular_file(status)) {
    reject("{}: {} is a pipe or a device, but the data is read more than once. Save it to a file first.",
           option, path.string());
  }
  if (hint_of(path) == FileHint::kParquet)
    reject_delta_table(fs::absolute(path, error).parent_path(), option);
  files.paths.push_back(path);
}

struct FolderContent {
  std::vector<Path> rows;
  std::vector<Path> texts;
  std::vector<Path> others;
};

void list_folder(const Path& folder, std::string_view option, FolderContent& content) {
  reject_delta_table(folder, option);
  std::error_code error;
  std::vector<Path> entries(fs::directory_iterator(folder, error), {});
  if (error)
    reject("{}: cannot list {}: {}. Check its permissions.", option, folder.string(), error.message());
  std::erase_if(entries, is_hidden);
  std::erase_if(entries, is_own_file);  // output_dir may be the data's folder
  std::ranges::sort(entries);
  for (const Path& entry : entries) {
    const bool is_folder = fs::is_directory(entry, error);
    const FileHint hint = hint_of(entry);
    if (is_folder && is_partition_folder(entry) && !fs::is_symlink(entry, error)) {
      list_folder(entry, option, content);
    } else if (is_folder || hint == FileHint::kNone) {
      content.others.push_back(entry);
    } else {
      (hint == FileHint::kTxt || hint == FileHint::kProse ? content.texts : content.rows).push_back(entry);
    }
  }
}

// A folder that the datasets library's save_to_disk wrote lists its files. Any others are caches of older
// states.
bool add_saved_data_set(const Path& folder, std::string_view option, DataFiles& files) {
  std::error_code absent;
  if (fs::exists(folder / "dataset_dict.json", absent))
    reject("{}: {} holds several splits. Name the subfolder of one, or give the folder as dataset_name.",
           option, folder.string());
  if (!fs::exists(folder / "state.json", absent) || !fs::exists(folder / "dataset_info.json", absent))
    return false;
  const JsonFields state(folder / "state.json");
  for (const Json& entry : state.json().value("_data_files", Json::array()))
    add_file(folder / JsonFields(entry, state.place()).require<std::string>("filename"), option, files);
  return true;
}

// Text files beside files of rows are a README or a licence rather than data.
void add_folder(const Path& folder, std::string_view option, DataFiles& files) {
  if (add_saved_data_set(folder, option, files)) return;
  FolderContent content;
  list_folder(folder, option, content);
  const std::vector<Path>& chosen = content.rows.empty() ? content.texts : content.rows;
  if (chosen.empty()) {
    reject(
        "{}: the folder {} holds no .jsonl, .json, .csv, .tsv, .parquet or .txt file. Name the files, or a "
        "glob.",
        option, folder.string());
  }
  for (const Path& file : chosen) add_file(file, option, files);

  std::vector<Path>& left_out = content.others;
  if (!content.rows.empty()) left_out.insert(left_out.end(), content.texts.begin(), content.texts.end());
  if (left_out.empty()) return;
  files.warnings.push_back(
      fmt::format("{}: left out {}{}. Of a folder, the JSON, CSV, TSV and Parquet files are read, or else "
                  "its text files.",
                  folder.string(), left_out.front().lexically_relative(folder).string(),
                  left_out.size() > 1 ? fmt::format(" and {} more", left_out.size() - 1) : ""));
}

}  // namespace

DataFiles find_data_files(std::span<const std::string> patterns, std::string_view option) {
  if (patterns.empty()) reject("there is no data. Set {} to a file, a folder or a glob.", option);
  DataFiles files;
  for (const std::string& pattern : patterns) {
    for (const Path& path : matches_of(pattern, option)) {
      std::error_code error;
      if (fs::is_directory(path, error)) {
        add_folder(path, option, files);
      } else {
        add_file(path, option, files);
      }
    }
  }
  return files;
}

}  // namespace ringtune
