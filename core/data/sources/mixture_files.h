#pragma once

#include <string>

#include "core/data/sources/mixture.h"

// From a mixture to the files that hold its rows.
namespace ringtune {

// Gives each data set on the Hub its commit: that in `earlier` if it is there, or else its revision's present
// one.
DataMixture pinned(DataMixture mixture, const DataMixture& earlier, const std::string& cache_dir);

enum class Splits { kTrain, kEval };

// Downloads what is on the Hub. `place` is for messages.
RowSelection select_rows(const DataMixture& mixture, Splits splits, const std::string& cache_dir,
                         const std::string& place);

Words files_of(const RowSelection& selection);

}  // namespace ringtune
