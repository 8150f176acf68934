#include "core/data/sources/repo_layout.h"

#include <fmt/ranges.h>
#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

Words pieces_of(std::string_view text, char separator) {
  Words pieces;
  for (const auto piece : std::views::split(text, separator)) pieces.emplace_back(piece.begin(), piece.end());
  return pieces;
}

// A * stays within one folder, and ** crosses any number of them.
bool matches(const std::string& path, const std::string& glob) {
  const Words names = pieces_of(path, '/');
  std::vector<bool> is_reached(names.size() + 1);
  is_reached.front() = true;
  for (const std::string& piece : pieces_of(glob, '/')) {
    if (piece.empty() || piece == ".") continue;
    if (piece.starts_with("**")) {
      for (size_t at = 1; at < is_reached.size(); ++at) is_reached[at] = is_reached[at] || is_reached[at - 1];
    }
    if (piece == "**") continue;
    for (size_t at = names.size(); at > 0; --at)
      is_reached[at] = is_reached[at - 1] && fnmatch(piece.c_str(), names[at - 1].c_str(), 0) == 0;
    is_reached.front() = false;
  }
  return is_reached.back();
}

bool is_bookkeeping(const std::string& path) {
  const Words names = pieces_of(path, '/');
  return std::ranges::any_of(names, [](const std::string& name) { return name.starts_with('.'); }) ||
         std::any_of(names.begin(), names.end() - 1,
                     [](const std::string& name) { return name.starts_with("__"); }) ||
         is_among(
             names.back(),
             "README.md config.json dataset_info.json dataset_infos.json dataset_dict.json dummy_data.zip");
}

// In the order in which the library breaks ties.
constexpr std::array kReaders{"parquet", "arrow", "jsonl ndjson json", "csv", "tsv", "txt"};

// kReaders.size() for a file that none of them reads.
size_t reader_of(const std::string& path) {
  Path name = ascii_lower(path);
  if (name.extension() == ".gz") name = name.stem();
  const std::string extension = name.extension().string().substr(name.has_extension() ? 1 : 0);
  return std::ranges::find_if(kReaders, [&](const char* list) { return is_among(extension, list); }) -
         kReaders.begin();
}

// A split's other files are copies in another format, or no data at all.
Words of_commonest_format(Words files) {
  std::array<int64_t, kReaders.size() + 1> counts{};
  for (const std::string& file : files) ++counts.at(reader_of(file));
  const size_t commonest = std::max_element(counts.begin(), counts.end() - 1) - counts.begin();
  std::erase_if(files, [&](const std::string& file) { return reader_of(file) != commonest; });
  return files;
}

bool has_keyword(std::string name, std::string_view keywords) {
  const auto is_bound = [](unsigned char letter) {
    return std::isdigit(letter) != 0 || letter == '-' || letter == '.' || letter == '_' || letter == '/';
  };
  std::ranges::replace_if(name, is_bound, ' ');
  return std::ranges::any_of(split_words(name),
                             [&](const std::string& word) { return is_among(word, keywords); });
}

// The first rule that finds anything decides all splits. The paths are relative to `folder`.
FilesBySplit splits_by_name(const Words& paths, const Path& folder) {
  constexpr std::array kKeywords{std::pair("train", "train training"),
                                 std::pair("validation", "validation valid dev val"),
                                 std::pair("test", "test testing eval evaluation")};
  std::array<FilesBySplit, 4> by_rule;
  for (const std::string& whole : paths) {
    const Path path = Path(whole).lexically_relative(folder / ".");
    if (path.empty() || *path.begin() == ".." || is_bookkeeping(path)) continue;
    if (matches(path, "data/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*")) {
      const std::string name = path.filename();
      by_rule[0][name.substr(0, name.rfind("-of-") - std::string_view("-00000").size())].push_back(whole);
    }
    for (const auto& [split, keywords] : kKeywords) {
      if (has_keyword(path.parent_path(), keywords)) by_rule[1][split].push_back(whole);
      if (has_keyword(path.filename(), keywords)) by_rule[2][split].push_back(whole);
    }
    by_rule[3]["train"].push_back(whole);
  }
  return *std::find_if_not(by_rule.begin(), by_rule.end() - 1,
                           [](const FilesBySplit& found) { return found.empty(); });
}

Words files_matching(const Words& globs, const Words& paths, const Path& folder, const std::string& name) {
  Words files;
  for (const std::string& glob : globs) {
    const size_t before = files.size();
    std::ranges::copy_if(paths, std::back_inserter(files),
                         [&, whole = (folder / glob).string()](const std::string& path) {
                           return path == whole || (!is_bookkeeping(path) && matches(path, whole));
                         });
    if (files.size() == before)
      reject("no file of {} matches \"{:.200}\". Check data_files and the revision.", name, glob);
  }
  return files;
}

struct Configuration {
  std::string name;
  std::string data_dir;
  std::map<std::string, Words> globs;  // by split
  bool is_default = false;
  std::string unread_setting;
};

Words globs_in(const YAML::Node& node) {
  return node.IsSequence() ? node.as<Words>() : Words{node.as<std::string>()};
}

Configuration configuration_in(const YAML::Node& entry) {
  Configuration found{.name = entry["config_name"].as<std::string>(),
                      .data_dir = entry["data_dir"].as<std::string>(""),
                      .is_default = entry["default"].as<bool>(false)};
  for (const char* key : {"field", "column_names", "names", "header", "skiprows", "usecols", "columns",
                          "filters", "sample_by"}) {
    if (entry[key].IsDefined()) found.unread_setting = key;
  }
  const YAML::Node files = entry["data_files"];
  if (!files.IsDefined() || files.IsNull()) return found;
  if (!files.IsSequence() || files.size() == 0 || !files[0].IsMap()) {
    found.globs["train"] = globs_in(files);
    return found;
  }
  for (const YAML::Node& split : files)
    found.globs[split["split"].as<std::string>()] = globs_in(split["path"]);
  return found;
}

std::vector<Configuration> configurations_in(const std::string& card, const std::string& name) {
  const size_t start = card.find_first_not_of(" \r\n\xEF\xBB\xBF");
  const size_t end = card.find("\n---", start);
  if (end == std::string::npos || card.compare(start, 3, "---") != 0) return {};
  std::vector<Configuration> all;
  try {
    const YAML::Node head = YAML::Load(card.substr(start, end - start));
    if (!head.IsMap() || !head["configs"].IsDefined()) return {};
    for (const YAML::Node& entry : head["configs"]) {
      // Old cards list only their script's names.
      if (entry.IsMap()) all.push_back(configuration_in(entry));
    }
  } catch (const YAML::Exception& error) {
    reject(
        "the YAML at the head of the README.md of {} cannot be read: {}. Name the files with data_files "
        "instead.",
        name, error.msg);
  }
  return all;
}

// The one that is asked for, or else the only one or the default.
Configuration chosen_among(const std::vector<Configuration>& all, const DatasetSource& part) {
  const auto found = std::ranges::find_if(all, [&](const Configuration& one) {
    return part.config.empty() ? all.size() == 1 || one.is_default || one.name == "default"
                               : one.name == part.config;
  });
  if (found != all.end()) return *found;
  if (all.empty() && (part.config.empty() || part.config == "default")) return {};
  Words names{"default"};
  names.resize(std::max<size_t>(all.size(), 1));
  std::ranges::transform(all, names.begin(), &Configuration::name);
  reject("{} has {}. Set dataset_config to one of: {:.2000}.", part.name,
         part.config.empty() ? "several configurations" : fmt::format("no configuration \"{}\"", part.config),
         fmt::format("{}", fmt::join(names, ", ")));
}

}  // namespace

bool has_configurations(const std::string& card, const std::string& name) {
  return !configurations_in(card, name).empty();
}

FilesBySplit splits_of_repository(const Words& paths, const std::string& card, const DatasetSource& part) {
  const bool names_files = !part.data_files.empty() || !part.data_dir.empty();
  Configuration config = names_files ? Configuration{.data_dir = part.data_dir}
                                     : chosen_among(configurations_in(card, part.name), part);
  if (!part.data_files.empty()) config.globs["train"] = part.data_files;
  if (!config.unread_setting.empty()) {
    reject(
        "{} asks for its files to be read with the setting \"{}\", which ringtune lacks. Save its rows as "
        "JSON Lines with the datasets library, and pass them as train_file.",
        part.name, config.unread_setting);
  }
  FilesBySplit splits = config.globs.empty() ? splits_by_name(paths, config.data_dir) : FilesBySplit();
  for (const auto& [split, globs] : config.globs)
    splits[split] = files_matching(globs, paths, config.data_dir, part.name);
  for (auto& [split, files] : splits) files = of_commonest_format(std::move(files));
  std::erase_if(splits, [](const auto& split) { return split.second.empty(); });
  return splits;
}

bool needs_converted_copy(const Words& paths, const std::string& card, const DatasetSource& part) {
  const bool has_script = std::ranges::count(paths, Path(part.name).filename().string() + ".py") > 0;
  return part.data_files.empty() && (has_script || splits_of_repository(paths, card, part).empty());
}

FilesBySplit splits_of_converted_copy(const Words& paths, const DatasetSource& part) {
  std::vector<Configuration> all;
  for (const std::string& path : paths) {
    const Words names = pieces_of(path, '/');
    if (names.size() != 3 || !path.ends_with(".parquet")) continue;
    if (all.empty() || all.back().name != names[0]) all.push_back({names[0]});
    all.back().globs[names[1]].push_back(path);
  }
  FilesBySplit splits = chosen_among(all, part).globs;
  if (std::ranges::any_of(splits, [](const auto& split) { return split.first.starts_with("partial-"); })) {
    reject(
        "{} can be read only from the Hub's copy in Parquet, which stops short of its end. Save its rows as "
        "JSON Lines with the datasets library, and pass them as train_file.",
        part.name);
  }
  return splits;
}

}  // namespace ringtune
