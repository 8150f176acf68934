#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/data/read/records.h"
#include "core/options/data_options.h"

namespace ringtune {

// A key that is equal for the spellings of one label: " Card_Lost." and "card lost", or "07" and "7".
std::string spelling_key(std::string_view label);

// Reads the labels of one file.
class LabelReader {
 public:
  // `class_names` are what the file says that its numbers stand for.
  LabelReader(const DataOptions& options, std::vector<std::string> class_names);

  // The name of the class in a cell, or nothing when ignored_labels has it. Rejects what is no single class.
  // `place` is the row's "file:line".
  std::optional<std::string> name_in(const Cell& cell, const std::string& place) const;
  bool ignores(const Cell& cell) const;
  // The classes' names, indexed by number. That of an ignored class is empty.
  const std::vector<std::string>& class_names() const { return class_names_; }

 private:
  bool ignores(const std::string& name) const;

  std::set<std::string> listed_;
  std::set<std::string> ignored_;  // by spelling_key
  std::vector<std::string> class_names_;
};

}  // namespace ringtune
