#pragma once

#include <span>
#include <string>

#include "core/support/files.h"

namespace ringtune {

// Of the files' bytes and where each file ends. For large files it is remembered until they change.
std::string digest_of_content(std::span<const Path> files, int threads);

}  // namespace ringtune
