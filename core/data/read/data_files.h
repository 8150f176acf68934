#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/support/files.h"

namespace ringtune {

struct DataFiles {
  std::vector<Path> paths;
  std::vector<std::string> warnings;  // about what was left out of folders
};

// Expands files, folders and globs into regular files: in the order given, and each folder or glob by name.
// `option` is the name under which the user gave them.
DataFiles find_data_files(std::span<const std::string> patterns, std::string_view option);

}  // namespace ringtune
