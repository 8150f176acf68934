#include "core/data/sources/split_files.h"

#include <algorithm>
#include <cctype>

#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

std::vector<Path> visible_entries(const Path& folder) {
  std::error_code error;
  std::vector<Path> entries(fs::directory_iterator(folder, error), {});
  std::erase_if(entries,
                [](const Path& entry) { return entry.filename().string().find_first_of("._") == 0; });
  std::ranges::sort(entries);
  return entries;
}

// "train" of train-00000-of-00002-9f3a.parquet, and "train_sft" of train_sft.jsonl.gz.
std::string name_without_shard(const Path& entry) {
  const std::string name = ascii_lower(entry.filename().string());
  const std::string stem = name.substr(0, name.find('.'));
  if (const size_t of = stem.find("-of-"); of != std::string::npos && of > 0)
    return stem.substr(0, stem.rfind('-', of - 1));
  // Only a number marks a shard: train_10k is a split of its own.
  const size_t last = stem.find_last_not_of("0123456789");
  return last != std::string::npos && (stem[last] == '-' || stem[last] == '_') ? stem.substr(0, last) : stem;
}

std::string extensions(const Path& entry) {
  const std::string name = entry.filename().string();
  return name.substr(std::min(name.find('.'), name.size()));
}

// Whether the rows lie in the subfolder data/, as in a data set's repository on the Hub.
bool keeps_rows_in_data(const Path& folder) {
  return has_entry(folder, "data") && std::ranges::all_of(visible_entries(folder), [](const Path& entry) {
           return entry.filename() == "data" || entry.extension() == ".md";
         });
}

bool mentions_a_split(const Path& entry) {
  std::string name = ascii_lower(entry.filename().string());
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalpha(letter) == 0; }, ' ');
  return std::ranges::any_of(split_words(name), [](const std::string& word) {
    return is_among(word, "train training test testing val valid validation dev eval evaluation");
  });
}

}  // namespace

bool has_entry(const Path& folder, const Path& name) {
  std::error_code error;
  return fs::exists(folder / name, error);
}

Words split_files(const Path& folder, const std::string& split, const std::string& place) {
  std::vector<Path> entries = visible_entries(folder);
  const std::vector<Path> in_data = visible_entries(folder / "data");
  entries.insert(entries.end(), in_data.begin(), in_data.end());

  const std::string wanted = ascii_lower(split);
  Words found;
  for (const Path& entry : entries) {
    const std::string name = name_without_shard(entry);
    if (name != wanted && !name.ends_with("_" + wanted) && !name.ends_with("-" + wanted)) continue;
    // Shards differ in their numbers only. Anything else may be a copy in another format.
    const Path first = found.empty() ? entry : Path(found.front());
    if (name != name_without_shard(first) || extensions(entry) != extensions(first) ||
        entry.parent_path() != first.parent_path()) {
      reject(
          "{}: both {} and {} could be the split \"{}\". Name the files with train_file and eval_file "
          "instead.",
          place, first.string(), entry.string(), split);
    }
    found.push_back(entry.string());
  }
  if (found.empty() && wanted == "train" && std::ranges::none_of(entries, mentions_a_split))
    return {(keeps_rows_in_data(folder) ? folder / "data" : folder).string()};
  return found;
}

}  // namespace ringtune
