#include "core/data/sources/mixture.h"

#include <algorithm>
#include <cmath>

#include "core/options/value_words.h"
#include "core/support/environment.h"
#include "core/support/json.h"
#include "core/support/words.h"

namespace ringtune {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DatasetSource, name, revision, is_converted, config, data_dir, data_files,
                                   train_splits, eval_splits, columns, weight)

namespace {

using Form = Setting::Form;
using Weights = DataMixture::Weights;

Words words_of(const Setting& setting) {
  if (setting.form != Form::kWords) reject("{} must be a name, or a list of names.", setting.place);
  return setting.words;
}

std::string word_of(const Setting& setting) {
  if (setting.form != Form::kWords || setting.words.size() != 1)
    reject("{} must be one name.", setting.place);
  return setting.words.front();
}

double amount_of(const Setting& setting) {
  constexpr double kMost = 1e15;
  const auto value = setting.words.size() == 1 ? parse_real(setting.words.front()) : std::nullopt;
  if (!value || *value < 0 || *value > kMost)
    reject("{} must be a number from 0 to {}.", setting.place, kMost);
  return *value;
}

bool is_file_format(const std::string& name) {
  return is_among(name, "json jsonl ndjson csv tsv tab parquet pq arrow text txt gz");
}

const Setting* find_set(const SettingMap& settings, std::string_view name) {
  const auto entry = settings.find(name);
  return entry == settings.end() || entry->second.is_empty() ? nullptr : &entry->second;
}

DataMixture read_single(const Setting& source, const SettingMap& settings) {
  DatasetSource part{.name = word_of(source), .eval_splits = {"test"}};
  if (const Setting* revision = find_set(settings, "dataset_revision")) part.revision = word_of(*revision);
  if (const Setting* config = find_set(settings, "dataset_config")) part.config = word_of(*config);
  if (const Setting* split = find_set(settings, "dataset_train_split")) part.train_splits = {word_of(*split)};
  if (const Setting* split = find_set(settings, "dataset_test_split")) part.eval_splits = {word_of(*split)};
  return {.parts = {part}};
}

// The alignment-handbook's older form: `name: share`, with the splits and the configurations beside it.
DataMixture read_mixer(const Setting& source, const SettingMap& settings) {
  const Setting* splits = find_set(settings, "dataset_splits");
  DatasetSource common{.train_splits = {}};
  for (const std::string& split : splits ? words_of(*splits) : Words{"train", "test"})
    (split.find("train") == std::string::npos ? common.eval_splits : common.train_splits).push_back(split);
  if (splits && common.train_splits.empty())
    reject("{} has no split to train on. Add one with \"train\" in its name.", splits->place);

  DataMixture mixture;
  for (const Setting& entry : mapping_of(source)) {
    DatasetSource& part = mixture.parts.emplace_back(common);
    part.name = entry.key;
    part.weight = amount_of(entry);
  }
  if (const Setting* configs = find_set(settings, "dataset_configs")) {
    const Words names = words_of(*configs);
    if (names.size() != mixture.parts.size())
      reject("{} must name one configuration for each data set of {}.", configs->place, source.name);
    for (size_t i = 0; i < names.size(); ++i) mixture.parts[i].config = names[i];
  }
  return mixture;
}

// TRL and the handbook name the same things differently.
void read_part(const Setting& item, DataMixture& mixture) {
  DatasetSource part;
  for (const Setting& entry : mapping_of(item)) {
    if (entry.is_empty()) continue;
    if (entry.name == "path" || entry.name == "id") {
      part.name = word_of(entry);
    } else if (entry.name == "name" || entry.name == "config") {
      part.config = word_of(entry);
    } else if (entry.name == "revision") {
      part.revision = word_of(entry);
    } else if (entry.name == "data_dir") {
      part.data_dir = word_of(entry);
    } else if (entry.name == "data_files") {
      part.data_files = words_of(entry);
    } else if (entry.name == "split") {
      part.train_splits = {word_of(entry)};
    } else if (entry.name == "columns") {
      part.columns = words_of(entry);
    } else if (entry.name == "weight" || entry.name == "fraction") {
      part.weight = amount_of(entry);
      mixture.weights = entry.name == "weight" ? Weights::kRandomRows : Weights::kOfMixture;
    } else {
      reject(
          "{} is unknown. A data set has path, name, revision, data_dir, data_files, split, columns and "
          "fraction.",
          entry.place);
    }
  }
  if (part.name.empty()) reject("{} has an entry that names no data set. Give it a path.", item.place);
  mixture.parts.push_back(part);
}

void read_parts(const Setting& list, DataMixture& mixture) {
  if (list.form != Form::kList) reject("{} must be a list of entries such as `- path: NAME`.", list.place);
  for (const Setting& item : list.children) read_part(item, mixture);
}

DataMixture read_list(const Setting& source, const SettingMap& settings) {
  DataMixture mixture;
  read_parts(source, mixture);
  if (const Setting* size = find_set(settings, "test_split_size")) mixture.test_size = amount_of(*size);
  return mixture;
}

DataMixture read_handbook_mixture(const Setting& source) {
  DataMixture mixture;
  for (const Setting& entry : mapping_of(source)) {
    if (entry.is_empty()) continue;
    if (entry.name == "datasets") {
      read_parts(entry, mixture);
    } else if (entry.name == "test_split_size") {
      mixture.test_size = amount_of(entry);
    } else if (entry.name == "seed") {
      mixture.seed = static_cast<int64_t>(amount_of(entry));
    } else {
      reject("{} is unknown. A mixture has datasets, test_split_size and seed.", entry.place);
    }
  }
  return mixture;
}

DataMixture read_any_form(const Setting& source, const SettingMap& settings) {
  if (source.name == "datasets") return read_list(source, settings);
  if (source.name == "dataset_mixer") return read_mixer(source, settings);
  if (source.name == "dataset_mixture") return read_handbook_mixture(source);
  return read_single(source, settings);
}

}  // namespace

bool DatasetSource::names_files() const { return is_file_format(name) && !data_files.empty(); }

bool DatasetSource::is_on_hub() const {
  if (std::error_code absent; names_files() || std::filesystem::exists(name, absent)) return false;
  const std::string extension = ascii_lower(Path(name).extension().string());
  return name.find_first_of("./") != 0 && name.find('*') == std::string::npos &&
         std::ranges::count(name, '/') <= 1 && (extension.empty() || !is_file_format(extension.substr(1)));
}

std::string DataMixture::as_text() const {
  return json_text(
      Json{{"parts", parts}, {"weights", weights}, {"seed", seed}, {"must_evaluate", must_evaluate}});
}

DataMixture DataMixture::from_text(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    return {.parts = json.at("parts").get<std::vector<DatasetSource>>(),
            .weights = json.at("weights").get<Weights>(),
            .seed = json.at("seed").get<int64_t>(),
            .must_evaluate = json.at("must_evaluate").get<bool>()};
  } catch (const Json::exception& error) {
    reject(
        "data_mixture is not as ringtune writes it: {}. Name the data with dataset_name or datasets instead.",
        error.what());
  }
}

bool DataMixture::is_weighted() const {
  if (weights == Weights::kOfMixture) return parts.size() > 1;
  return std::ranges::any_of(parts, [](const DatasetSource& part) { return part.weight != 1; });
}

Words data_set_qualifiers() {
  return {"dataset_revision", "dataset_config",  "dataset_train_split", "dataset_test_split",
          "dataset_splits",   "dataset_configs", "test_split_size"};
}

DataMixture read_mixture(const Setting& source, const SettingMap& settings) {
  DataMixture mixture = read_any_form(source, settings);
  if (mixture.parts.empty()) reject("{} lists no data set. Set train_file instead.", source.place);
  if (mixture.test_size == 0) mixture.test_size.reset();
  if (mixture.test_size > 1) mixture.test_size = std::floor(mixture.test_size.value_or(0));
  for (DatasetSource& part : mixture.parts) {
    if (part.weight > 1 && mixture.weights != Weights::kOfMixture)
      reject("{} takes {} times the rows of {}. A share is at most 1.", source.place, part.weight, part.name);
    part.name = expand_home(part.name);
    std::ranges::transform(part.data_files, part.data_files.begin(), expand_home);
  }
  return mixture;
}

}  // namespace ringtune
