#pragma once

#include <string>
#include <vector>

#include "core/options/row_selection.h"

namespace ringtune {

struct SplitSlice {
  std::string split;
  RowSelection::Slice rows;  // without its files
};

// Reads a split as the datasets library spells it: train, train[:1000], train[10%:20%] or train+test.
std::vector<SplitSlice> slices_in(const std::string& written, const std::string& place);

}  // namespace ringtune
