#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

// A classifier's classes are a list of names, in the order of its head's outputs.
namespace ringtune {

// A label of the data, in one spelling. The integer 7, and 7.0, have the name "7".
struct LabelUse {
  std::string name;
  std::string place;    // "file:line" of its first row
  int64_t rows = 0;     // none when only the file's metadata has it
  int64_t number = -1;  // the number that stands for it in the metadata
};

// The classes for a new head, each in its commonest spelling. They are in the order of the file's metadata,
// or else by value when all are integers, or else by their bytes. Rejects fewer than two, and labels that are
// hardly classes.
std::vector<std::string> classes_for(std::span<const LabelUse> labels);

// Whether class_indices would find them all.
bool are_all_among(std::span<const LabelUse> labels, std::span<const std::string> classes);
// Each label's index among `classes`, in whatever spelling. Rejects those that are not there, naming the
// first row of each. One without rows may get -1.
std::vector<int64_t> class_indices(std::span<const LabelUse> labels, std::span<const std::string> classes);
// Says which labels count as a class of another spelling. Empty when none does.
std::string describe_spellings(std::span<const LabelUse> labels, std::span<const std::string> classes);

}  // namespace ringtune
