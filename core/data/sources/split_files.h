#pragma once

#include <string>

#include "core/support/files.h"
#include "core/support/words.h"

// Finds a split of a data set in a local folder.
namespace ringtune {

bool has_entry(const Path& folder, const Path& name);

// The subfolder, the file or the numbered shards that are named after `split`, in `folder` or its data/. A
// folder with no sign of splits is all "train". Empty when there is no such split; rejected, at `place`, when
// several fit.
Words split_files(const Path& folder, const std::string& split, const std::string& place);

}  // namespace ringtune
