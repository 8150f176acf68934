#pragma once

#include <string>
#include <vector>

#include "core/data/read/records.h"

// A prompt made of several columns, as in "{question}\n{context}". {{ and }} stand for the braces themselves.
namespace ringtune {

// The name under which a row's filled template joins its cells.
inline constexpr const char* kTemplateColumn = "prompt_template";

// The columns that it names. Rejects a template that is malformed or names none.
std::vector<std::string> template_columns(const std::string& text);

// A cell's text is put in as it is, and never read as a template itself. `place` is the row's "file:line".
std::string filled_template(const std::string& text, const Record& record, const std::string& place);

}  // namespace ringtune
