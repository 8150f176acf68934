#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/options/settings.h"

// What a recipe asks of the `datasets` library, in whichever of the four ways it is written.
namespace ringtune {

struct DatasetSource {
  std::string name;  // a path, or a name on the Hub
  std::string config;
  std::string data_dir;
  Words data_files;
  Words train_splits{"train"};
  Words eval_splits;
  Words columns;
  double weight = 1;
};

struct DataMixture {
  enum class Weights {
    kFirstRows,   // a data set gives this share of its rows, from the start
    kRandomRows,  // it gives this share of its rows, after shuffling
    kOfMixture,   // a data set makes up this share of the mixture
  };

  std::vector<DatasetSource> parts;
  Weights weights = Weights::kFirstRows;
  std::optional<double> test_size;  // held out of the mixture: rows, or below 1 a share
  int64_t seed = 0;

  bool is_weighted() const;
};

// The keys that only qualify one of data_set_keys().
Words data_set_qualifiers();

// `source` is the setting of one of data_set_keys(); its qualifiers are in `settings`.
DataMixture read_mixture(const Setting& source, const SettingMap& settings);

}  // namespace ringtune
