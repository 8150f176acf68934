#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/data/read/records.h"

// A row that is one JSON object, as JSON Lines, JSON arrays and the Parquet module give it.
namespace ringtune {

// Reads the members of one JSON object. Returns what is wrong with it; nothing when it is sound.
std::string read_cells(std::string_view object, std::vector<Cell>& cells);

// `text`, which is UTF-8, as a JSON value.
std::string json_string(const std::string& text);

}  // namespace ringtune
