#pragma once

#include <set>
#include <string>

#include "core/support/files.h"

// Which files in an output folder are ringtune's. No other is ever replaced or removed, and none of these is
// ever read as data.
namespace ringtune {

// Lists a result's files as sha256sum does, since their names and formats are those of other programs too.
inline constexpr const char* kChecksumFile = ".ringtune.sha256";
inline constexpr const char* kLockFile = ".ringtune.lock";
// Holds a result until all its files are whole.
inline constexpr const char* kWaitingFolder = "model.partial";
// Holds the adapter that a run started from, while the run replaces it.
inline constexpr const char* kStartFolder = ".ringtune.start";

// Whether ringtune wrote the file, judged by its name and content. A link never counts.
bool is_own_file(const Path& path);
// Whether `text` is a summary.json of ringtune's, whole or cut off.
bool is_own_summary(std::string_view text);
bool is_users_file(const Path& path);

using Checksums = std::set<std::pair<std::string, std::string>>;  // names, each with its digest

// Call this before the files are put in the folder, so that they count as ringtune's whenever a kill comes.
void add_checksums(const Path& folder, Checksums checksums);
void set_checksums(const Path& folder, const Checksums& checksums);

}  // namespace ringtune
