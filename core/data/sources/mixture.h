#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/options/row_selection.h"
#include "core/options/settings.h"

// What a recipe asks of the `datasets` library, in whichever of the four ways it is written.
namespace ringtune {

struct DatasetSource {
  std::string name;  // a path, or a name on the Hub
  std::string revision = "main";
  bool is_converted = false;  // the revision is that of the Hub's copy in Parquet
  std::string config;
  std::string data_dir;
  Words data_files;
  Words train_splits{"train"};
  Words eval_splits;
  Words columns;
  double weight = 1;

  // Whether the "data set" is only the name of a file format, as in `path: json` with `data_files`.
  bool names_files() const;
  bool is_on_hub() const;
};

struct DataMixture {
  using Weights = RowSelection::Weights;

  std::vector<DatasetSource> parts;
  Weights weights = Weights::kFirstRows;
  std::optional<double> test_size;  // held out of the mixture: rows, or below 1 a share
  int64_t seed = 0;
  bool must_evaluate = false;  // otherwise a split to evaluate on may be missing

  bool is_weighted() const;
  // The form of the option data_mixture.
  std::string as_text() const;
  static DataMixture from_text(const std::string& text);
};

// The keys that only qualify one of data_set_keys().
Words data_set_qualifiers();

// `source` is the setting of one of data_set_keys(); its qualifiers are in `settings`.
DataMixture read_mixture(const Setting& source, const SettingMap& settings);

}  // namespace ringtune
