#include "core/data/sources/data_source.h"

#include <algorithm>

#include "core/data/sources/mixture_files.h"
#include "core/options/options.h"
#include "core/options/table.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

bool is_whole_and_local(const DatasetSource& part) {
  const auto is_slice = [](const std::string& split) { return split.find('[') != std::string::npos; };
  return !part.is_on_hub() && part.columns.empty() && std::ranges::none_of(part.train_splits, is_slice) &&
         std::ranges::none_of(part.eval_splits, is_slice);
}

// Slurm's nodes start in another folder.
void make_absolute(DatasetSource& part) {
  if (part.names_files()) {
    for (std::string& file : part.data_files) file = std::filesystem::absolute(file);
  } else if (!part.is_on_hub()) {
    part.name = std::filesystem::absolute(part.name);
  }
}

void use_mixture(const Setting& source, const SettingMap& settings, Options& options) {
  DataMixture mixture = read_mixture(source, settings);
  const bool has_eval_rows = !options.eval_file.empty() || options.eval_split > 0;
  if (!has_eval_rows) options.eval_split = mixture.test_size.value_or(0);
  const bool may_evaluate =
      !has_eval_rows && !mixture.test_size && options.eval_strategy != EvalStrategy::kNever;
  // Dumped configurations restate the default split, which asks for nothing.
  const bool names_split =
      source.name == "dataset_name" && mixture.parts.front().eval_splits != Words{"test"};
  mixture.must_evaluate =
      may_evaluate && (options.given.contains("eval_strategy") || options.eval_steps || names_split);
  for (DatasetSource& part : mixture.parts) {
    if (!may_evaluate) part.eval_splits.clear();
  }

  if (mixture.is_weighted() || !std::ranges::all_of(mixture.parts, is_whole_and_local)) {
    std::ranges::for_each(mixture.parts, make_absolute);
    options.data_mixture = mixture.as_text();
    options.train_file.clear();
    return;
  }
  options.train_file = files_of(select_rows(mixture, Splits::kTrain, "", source.place));
  options.given.emplace("train_file");
  if (may_evaluate) options.eval_file = files_of(select_rows(mixture, Splits::kEval, "", source.place));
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

  // Options read from a summary.json hold data_mixture too, which a flag must replace as well.
  const auto mixture = settings.find("data_mixture");
  if (mixture != settings.end() && !mixture->second.is_flag() && !sources.empty() &&
      sources.front()->is_flag())
    options.data_mixture.clear();

  if (sources.size() > 1) {
    faults.check(sources[1]->line, [&] { reject_contradiction(*sources[0], *sources[1]); });
  } else if (!sources.empty() && std::ranges::count(given_among(data_set_keys()), sources.front()) > 0) {
    faults.check(sources.front()->line, [&] { use_mixture(*sources.front(), settings, options); });
  } else {
    for (const Setting* qualifier : given_among(data_set_qualifiers())) note.add(qualifier->name);
  }
}

}  // namespace ringtune
