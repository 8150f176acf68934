#pragma once

#include <map>
#include <string>

#include "core/data/sources/mixture.h"

// Which files of a data set's repository make up each split, by the rules of the datasets library.
namespace ringtune {

using FilesBySplit = std::map<std::string, Words>;

// `paths` are those of all the repository's files, and `card` is its README.md or else empty.
FilesBySplit splits_of_repository(const Words& paths, const std::string& card, const DatasetSource& part);

// The same for the copy in Parquet that the Hub makes of any data set.
FilesBySplit splits_of_converted_copy(const Words& paths, const DatasetSource& part);

// Whether the rows can be had only from that copy: a script builds them, or they lie in archives.
bool needs_converted_copy(const Words& paths, const std::string& card, const DatasetSource& part);

// Whether the card lists configurations.
bool has_configurations(const std::string& card, const std::string& name);

}  // namespace ringtune
