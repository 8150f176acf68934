#pragma once

#include <string>
#include <vector>

#include "core/data/store/dataset.h"

// TRL's packing. Rows are never padded here, so a pack only decides which rows an update has.
namespace ringtune {

// The rows of each pack.
using Packs = std::vector<std::vector<int64_t>>;

// Best fit decreasing. No row may be longer than `length`.
Packs best_fit_packs(const Dataset& rows, int64_t length);

// These two give rows of at most `length` tokens, through the token cache. `key` tells `rows` from all
// others. The first cuts each long row into pieces, and the second joins the rows before it cuts.
Dataset split_rows(const Dataset& rows, int64_t length, const std::string& key);
Dataset wrap_rows(const Dataset& rows, int64_t length, const std::string& key);

}  // namespace ringtune
