#pragma once

#include "core/data/read/records.h"
#include "core/data/row_schema.h"
#include "core/options/data_options.h"

namespace ringtune {

inline constexpr std::string_view kTranslationPrefix = "translation.";

// The columns that text_column names, if it has commas. Otherwise none.
std::vector<std::string> joined_columns(const DataOptions& options);

// Gives the record a cell that has text_column's several columns joined, and one such as "translation.en" for
// each language in a "translation" object. `place` is its "file:line".
void add_derived_cells(Record& record, const DataOptions& options, RowFormat format,
                       const std::string& place);

}  // namespace ringtune
