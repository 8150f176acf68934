#include "core/data/sources/data_source.h"

#include <algorithm>

#include "core/data/sources/export_command.h"
#include "core/data/sources/split_files.h"
#include "core/options/options.h"
#include "core/options/table.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

bool is_file_format(const std::string& name) {
  return std::ranges::count(split_words("json jsonl ndjson csv tsv tab parquet pq text txt gz"), name) > 0;
}

// Whether the "data set" is only the name of a file format, as in `path: json` with `data_files`.
bool names_files(const DatasetSource& part) { return is_file_format(part.name) && !part.data_files.empty(); }

bool is_on_hub(const DatasetSource& part) {
  const std::string& name = part.name;
  std::error_code error;
  if (names_files(part) || fs::exists(name, error)) return false;
  const std::string extension = ascii_lower(Path(name).extension().string());
  return name.find_first_of("./") != 0 && name.find('*') == std::string::npos &&
         std::ranges::count(name, '/') <= 1 && (extension.empty() || !is_file_format(extension.substr(1)));
}

// Why the mixture must be exported first. Empty when the files can be read as they are.
std::string reason_to_export(const DataMixture& mixture) {
  for (const DatasetSource& part : mixture.parts) {
    if (is_on_hub(part))
      return fmt::format("names \"{}\", which is no local path, and data sets are not fetched from the Hub",
                         part.name);
    if (is_saved_to_disk(part.name))
      return fmt::format("names \"{}\", which save_to_disk wrote in a format that is not read", part.name);
    if (!part.columns.empty()) return "selects columns, which is not supported";
  }
  if (mixture.is_weighted()) return "takes shares of its data sets, which is not supported";
  return mixture.test_size >= 1 ? "holds out a number of rows, where eval_split takes a share" : "";
}

// Empty when the data set has no such split.
Words files_of(const DatasetSource& part, const std::string& split, const std::string& place) {
  const auto as_train = [&](const Words& files) { return split == "train" ? files : Words(); };
  if (names_files(part)) return as_train(part.data_files);

  std::error_code error;
  Path folder = part.name;
  if (!fs::is_directory(folder, error)) {
    if (fs::exists(folder, error) || part.name.find('*') != std::string::npos) return as_train({part.name});
    reject("{}: {} does not exist. Check the path; a relative one starts from {}.", place, part.name,
           fs::current_path(error).string());
  }
  for (const std::string& subfolder : {part.config, part.data_dir}) {
    if (subfolder.empty() || (subfolder == "default" && !has_entry(folder, subfolder))) continue;
    if (!has_entry(folder, subfolder))
      reject("{}: {} has no subfolder \"{}\". Name the files with train_file instead.", place,
             folder.string(), subfolder);
    folder /= subfolder;
  }
  if (part.data_files.empty()) return split_files(folder, split, place);
  Words files;
  for (const std::string& file : part.data_files) files.push_back((folder / file).string());
  return as_train(files);
}

Words files_of(const DataMixture& mixture, Words DatasetSource::* splits, bool required,
               const std::string& place) {
  Words all;
  for (const DatasetSource& part : mixture.parts) {
    for (const std::string& split : part.*splits) {
      const Words files = files_of(part, split, place);
      if (files.empty() && required) {
        reject("{}: no file or subfolder of {} is named after the split \"{}\". {}", place, part.name, split,
               splits == &DatasetSource::train_splits
                   ? "Name the files with train_file instead."
                   : "Set eval_file or eval_split, or eval_strategy to no.");
      }
      all.insert(all.end(), files.begin(), files.end());
    }
  }
  return all;
}

void use_mixture(const Setting& source, const SettingMap& settings, Options& options) {
  DataMixture mixture = read_mixture(source, settings);
  const bool has_eval_rows = !options.eval_file.empty() || options.eval_split > 0;
  if (has_eval_rows) mixture.test_size.reset();
  const bool may_evaluate = !has_eval_rows && options.eval_strategy != EvalStrategy::kNever;
  // Dumped configurations restate the default split, which asks for nothing.
  const bool names_split =
      source.name == "dataset_name" && mixture.parts.front().eval_splits != Words{"test"};
  const bool must_evaluate =
      may_evaluate && (options.given.contains("eval_strategy") || options.eval_steps || names_split);

  if (const std::string reason = reason_to_export(mixture); !reason.empty())
    reject("{} {}. {}", source.place, reason, export_advice(mixture, must_evaluate));
  options.train_file = files_of(mixture, &DatasetSource::train_splits, true, source.place);
  options.given.emplace("train_file");
  if (mixture.test_size) {
    options.eval_split = *mixture.test_size;
  } else if (may_evaluate) {
    options.eval_file = files_of(mixture, &DatasetSource::eval_splits, must_evaluate, source.place);
  }
}

}  // namespace

void settle_data_source(Options& options, const SettingMap& settings, IgnoredNote& note, Faults& faults) {
  const auto given_among = [&](const Words& names) {
    std::vector<const Setting*> given;
    for (const std::string& name : names) {
      const auto entry = settings.find(name);
      if (entry != settings.end() && !entry->second.is_empty()) given.push_back(&entry->second);
    }
    return given;
  };
  Words names = data_set_keys();
  names.emplace_back("train_file");
  std::vector<const Setting*> sources = given_among(names);
  // A flag replaces the file's data, however either names it.
  if (std::ranges::any_of(sources, &Setting::is_flag))
    std::erase_if(sources, [](const Setting* source) { return !source->is_flag(); });

  if (sources.size() > 1) {
    faults.check(sources[1]->line, [&] { reject_contradiction(*sources[0], *sources[1]); });
  } else if (!sources.empty() && std::ranges::count(given_among(data_set_keys()), sources.front()) > 0) {
    faults.check(sources.front()->line, [&] { use_mixture(*sources.front(), settings, options); });
  } else {
    for (const Setting* qualifier : given_among(data_set_qualifiers())) note.add(qualifier->name);
  }
}

}  // namespace ringtune
