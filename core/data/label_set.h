#pragma once

#include <span>

#include "core/data/label_name.h"

// A multi-label row is stored with a single label, whose name joins the names of its classes.
namespace ringtune {

// The classes in such a name.
std::vector<std::string> members_of(std::string_view label_set);

// Reads a list, or names separated by commas, semicolons or bars. A list may also have a 1 or a 0 for each of
// the `listed` classes. Gives nothing for a row that is to be left out. `place` is the row's "file:line".
std::optional<std::string> label_set_in(const Cell& cell, const LabelReader& reader,
                                        std::span<const std::string> listed, const std::string& place);

// Whether a label's own column says that the row has it.
bool is_ticked(const Cell& cell, const std::string& place);

std::string as_label_set(const std::set<std::string>& members);

}  // namespace ringtune
