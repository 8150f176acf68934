#pragma once

#include <string>
#include <vector>

#include "core/support/encoding.h"

namespace ringtune {

// What a file's name says about it, less a final .gz. Nothing else in the name changes how it is read.
enum class FileHint { kNone, kCsv, kTsv, kJson, kParquet, kTxt, kProse };
FileHint hint_of(const Path& path);

// The columns that the options ask for, by name or position. They show whether a table has a header.
using WantedColumns = std::vector<std::string>;

enum class Format { kJsonLines, kJsonArray, kTable, kParquet, kArrowStream, kPlainText };

// Tells the format from the file's name and first bytes, and rejects the formats that have no reader.
Format format_of(const EncodedFile& file, const WantedColumns& wanted);

}  // namespace ringtune
