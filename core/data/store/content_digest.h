#pragma once

#include <span>
#include <string>

#include "core/support/files.h"

namespace ringtune {

// A hash of the files' bytes, and of where each file ends. For large files it is cached until they change.
std::string digest_of_content(std::span<const Path> files, int threads);

}  // namespace ringtune
