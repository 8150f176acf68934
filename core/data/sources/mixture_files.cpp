#include "core/data/sources/mixture_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "core/data/sources/repo_layout.h"
#include "core/data/sources/split_files.h"
#include "core/data/sources/split_slices.h"
#include "core/hub/dataset_repo.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCard = "README.md";

std::string card_of(DatasetRepo& repo, const Words& paths) {
  return std::ranges::count(paths, kCard) > 0 ? read_file(repo.file(kCard)) : "";
}

// A split's files, and if there are none, a phrase that tells why.
struct Found {
  Words files;
  std::string lack;
};

Found among(const FilesBySplit& splits, const DatasetSource& part, const std::string& split) {
  if (splits.contains(split)) return {splits.at(split)};
  return {.lack = fmt::format("{} has no split \"{}\" (it has: {})", part.name, split,
                              fmt::join(std::views::keys(splits), ", "))};
}

Found on_hub(const DatasetSource& part, const std::string& split, const std::string& cache_dir) {
  DatasetRepo repo(part.name, part.revision, cache_dir);
  const Words paths = repo.paths();
  Found found = among(part.is_converted ? splits_of_converted_copy(paths, part)
                                        : splits_of_repository(paths, card_of(repo, paths), part),
                      part, split);
  for (std::string& file : found.files) file = repo.file(file);
  return found;
}

Found in_local_repository(const DatasetSource& part, const std::string& split, const std::string& card) {
  Words paths;
  for (auto entry = fs::recursive_directory_iterator(part.name); entry != fs::end(entry); ++entry) {
    if (entry->path().filename().string().starts_with('.')) entry.disable_recursion_pending();
    if (entry->is_regular_file()) paths.push_back(entry->path().lexically_relative(part.name));
  }
  std::ranges::sort(paths);
  Found found = among(splits_of_repository(paths, card, part), part, split);
  for (std::string& file : found.files) file = Path(part.name) / file;
  return found;
}

Words in_local_files(const DatasetSource& part, const std::string& split, const std::string& place) {
  const auto as_train = [&](const Words& files) { return split == "train" ? files : Words(); };
  if (part.names_files()) return as_train(part.data_files);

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
  // The datasets library's save_to_disk wrote these.
  if (has_entry(folder, "dataset_dict.json"))
    return has_entry(folder, split) ? Words{folder / split} : Words();
  if (has_entry(folder, "state.json") && has_entry(folder, "dataset_info.json")) return as_train({folder});
  if (part.data_files.empty()) return split_files(folder, split, place);
  Words files;
  for (const std::string& file : part.data_files) files.push_back((folder / file).string());
  return as_train(files);
}

Found find_split(const DatasetSource& part, const std::string& split, const std::string& cache_dir,
                 const std::string& place) {
  if (part.is_on_hub()) return on_hub(part, split, cache_dir);
  const std::string card = has_entry(part.name, kCard) ? read_file(Path(part.name) / kCard) : "";
  if (part.data_files.empty() && part.data_dir.empty() && has_configurations(card, part.name))
    return in_local_repository(part, split, card);
  return {in_local_files(part, split, place),
          fmt::format("no file or subfolder of {} is named after the split \"{}\"", part.name, split)};
}

// A missing split is rejected with `advice`. If that is empty, the split is skipped.
std::vector<RowSelection::Slice> slices_of(const DatasetSource& source, const std::string& written,
                                           std::string_view advice, const std::string& cache_dir,
                                           const std::string& place) {
  std::vector<RowSelection::Slice> slices;
  for (auto& [split, rows] : slices_in(written, place)) {
    Found found = find_split(source, split, cache_dir, place);
    if (found.files.empty() && !advice.empty()) reject("{}: {}. {}", place, found.lack, advice);
    rows.files = std::move(found.files);
    if (!rows.files.empty()) slices.push_back(std::move(rows));
  }
  return slices;
}

std::optional<DatasetSource> take_first_named(const std::string& name, std::vector<DatasetSource>& parts) {
  const auto found = std::ranges::find(parts, name, &DatasetSource::name);
  if (found == parts.end()) return std::nullopt;
  DatasetSource part = std::move(*found);
  parts.erase(found);
  return part;
}

}  // namespace

DataMixture pinned(DataMixture mixture, const DataMixture& earlier, const std::string& cache_dir) {
  // Parts of one data set share a commit, even if its branch moves meanwhile.
  std::map<std::pair<std::string, std::string>, std::string> commits;
  // A pinned part no longer says which revision it asked for, so parts of one name are matched in order.
  std::vector<DatasetSource> unmatched = earlier.parts;
  for (DatasetSource& part : mixture.parts) {
    const std::optional<DatasetSource> before = take_first_named(part.name, unmatched);
    if (!part.is_on_hub() || part.is_converted) continue;
    if (before && !is_commit(part.revision) && is_commit(before->revision)) {
      part.revision = before->revision;
      part.is_converted = before->is_converted;
      continue;
    }
    std::string& commit = commits[{part.name, part.revision}];
    DatasetRepo repo(part.name, commit.empty() ? part.revision : commit, cache_dir);
    commit = repo.commit();
    const Words paths = repo.paths();
    // The Hub converts only the main branch.
    part.is_converted = part.revision == "main" && needs_converted_copy(paths, card_of(repo, paths), part);
    part.revision =
        part.is_converted ? DatasetRepo(part.name, "refs/convert/parquet", cache_dir).commit() : commit;
  }
  return mixture;
}

RowSelection select_rows(const DataMixture& mixture, Splits splits, const std::string& cache_dir,
                         const std::string& place) {
  const bool trains = splits == Splits::kTrain;
  std::string_view advice;
  if (mixture.must_evaluate) advice = "Set eval_file or eval_split, or eval_strategy to no.";
  if (trains) advice = "Name another split, or the files with train_file.";
  RowSelection selection{.weights = trains ? mixture.weights : RowSelection::Weights::kFirstRows,
                         .seed = mixture.seed};
  for (const DatasetSource& source : mixture.parts) {
    for (const std::string& written : trains ? source.train_splits : source.eval_splits) {
      RowSelection::Part part{.slices = slices_of(source, written, advice, cache_dir, place),
                              .columns = source.columns,
                              .weight = trains ? source.weight : 1};
      if (!part.slices.empty()) selection.parts.push_back(std::move(part));
    }
  }
  return selection;
}

Words files_of(const RowSelection& selection) {
  Words files;
  for (const RowSelection::Part& part : selection.parts) {
    for (const RowSelection::Slice& slice : part.slices)
      files.insert(files.end(), slice.files.begin(), slice.files.end());
  }
  return files;
}

}  // namespace ringtune
