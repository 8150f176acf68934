#pragma once

#include "core/data/read/records.h"
#include "core/data/row_schema.h"
#include "core/options/data_options.h"

namespace ringtune {

inline constexpr std::string_view kTranslationPrefix = "translation.";

// The columns that text_column names, if it has commas. Otherwise none.
std::vector<std::string> joined_columns(const DataOptions& options);

// Adds the cells that are made from others: the members of OpenAI's "input" object, one such as
// "translation.en" for each language, the filled prompt_template, and text_column's columns joined. `place`
// is the record's "file:line".
void add_derived_cells(Record& record, const DataOptions& options, RowFormat format,
                       const std::string& place);

}  // namespace ringtune
