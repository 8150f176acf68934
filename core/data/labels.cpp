#include "core/data/labels.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "core/data/label_name.h"
#include "core/data/odd_labels.h"
#include "core/data/read/data_faults.h"
#include "core/support/numbers.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

std::optional<int64_t> integer_in(const std::string& name) { return parse_exactly<int64_t>(name); }

class ClassFinder {
 public:
  explicit ClassFinder(std::span<const std::string> classes) {
    for (int64_t index = 0; const std::string& name : classes) {
      by_name_.try_emplace(name, index);
      const auto [entry, is_new] = by_key_.try_emplace(spelling_key(name), index++);
      if (!is_new) entry->second = -1;  // the classes keep these spellings apart
    }
  }

  // Returns -1 when no class has this name.
  int64_t index_of(const std::string& name) const {
    if (const auto exact = by_name_.find(name); exact != by_name_.end()) return exact->second;
    const auto alike = by_key_.find(spelling_key(name));
    return alike == by_key_.end() ? -1 : alike->second;
  }

 private:
  std::unordered_map<std::string, int64_t> by_name_;
  std::unordered_map<std::string, int64_t> by_key_;
};

bool are_all_found(std::span<const LabelUse> labels, std::span<const int64_t> indices) {
  return std::ranges::equal(
      labels, indices, [](const LabelUse& label, int64_t index) { return index >= 0 || label.rows == 0; });
}

// A head that was trained on the bare numbers has those for names.
std::vector<int64_t> find_classes(std::span<const LabelUse> labels, std::span<const std::string> classes) {
  const ClassFinder finder(classes);
  std::vector<int64_t> by_name;
  std::vector<int64_t> by_number;
  for (const LabelUse& label : labels) {
    by_name.push_back(finder.index_of(label.name));
    by_number.push_back(label.number < 0 ? by_name.back() : finder.index_of(std::to_string(label.number)));
  }
  return are_all_found(labels, by_name) || !are_all_found(labels, by_number) ? by_name : by_number;
}

// Names from the file's metadata stay as they are, and win over other spellings.
std::vector<LabelUse> in_commonest_spellings(std::span<const LabelUse> labels) {
  std::vector<const LabelUse*> sorted;
  for (const LabelUse& label : labels) sorted.push_back(&label);
  std::ranges::sort(sorted, {},
                    [](const LabelUse* label) { return std::tuple(label->number < 0, -label->rows, label); });
  std::vector<LabelUse> merged;
  std::unordered_map<std::string, size_t> index_of_key;
  for (const LabelUse* label : sorted) {
    const auto [entry, is_new] = index_of_key.try_emplace(spelling_key(label->name), merged.size());
    if (is_new || label->number >= 0) {
      merged.push_back(*label);
    } else {
      merged[entry->second].rows += label->rows;
    }
  }
  return merged;
}

}  // namespace

std::vector<std::string> classes_for(std::span<const LabelUse> labels) {
  std::vector<LabelUse> merged = in_commonest_spellings(labels);
  const auto has_rows = [](const LabelUse& label) { return label.rows > 0; };
  const auto first = std::ranges::find_if(merged, has_rows);
  if (first == merged.end())
    reject("the data has no labels, but a classifier needs two or more. Set label_column.");
  reject_odd_labels(merged);
  if (std::ranges::count_if(merged, has_rows) == 1) {
    reject(
        "{}: every row has the label \"{}\", but a classifier needs two or more. Check label_column, or add "
        "rows of another class.",
        first->place, first->name);
  }
  std::ranges::sort(merged, {}, &LabelUse::name);
  if (std::ranges::all_of(merged, [](const LabelUse& label) { return label.number >= 0; })) {
    std::ranges::sort(merged, {}, [](const LabelUse& label) { return std::tie(label.number, label.name); });
  } else if (std::ranges::all_of(merged,
                                 [](const LabelUse& label) { return integer_in(label.name).has_value(); })) {
    std::ranges::sort(merged, {},
                      [](const LabelUse& label) { return std::pair(integer_in(label.name), label.name); });
  }
  std::vector<std::string> classes(merged.size());
  std::ranges::transform(merged, classes.begin(), &LabelUse::name);
  return classes;
}

bool are_all_among(std::span<const LabelUse> labels, std::span<const std::string> classes) {
  return are_all_found(labels, find_classes(labels, classes));
}

std::vector<int64_t> class_indices(std::span<const LabelUse> labels, std::span<const std::string> classes) {
  std::vector<int64_t> indices = find_classes(labels, classes);
  const auto shown = classes.first(std::min<size_t>(classes.size(), 12));
  DataFaults faults;
  for (size_t i = 0; i < labels.size(); ++i) {
    const LabelUse& label = labels[i];
    if (indices[i] >= 0 || label.rows == 0) continue;
    faults.add(fmt::format(
        "{}: the label \"{}\" ({}) is not one of the model's classes ({}{}). Correct those rows, leave them "
        "out with ignored_labels, or train with that class.",
        label.place, label.name, count_of(label.rows, "row"), fmt::join(shown, ", "),
        shown.size() < classes.size() ? fmt::format(" and {} more", classes.size() - shown.size()) : ""));
  }
  faults.reject_if_any();
  return indices;
}

std::string describe_spellings(std::span<const LabelUse> labels, std::span<const std::string> classes) {
  constexpr size_t kMostShown = 10;
  const ClassFinder finder(classes);
  std::vector<std::string> found;
  for (const LabelUse& label : labels) {
    const int64_t index = finder.index_of(label.name);
    if (index >= 0 && label.rows > 0 && classes[index] != label.name)
      found.push_back(fmt::format(R"("{}" ({}) counts as "{}")", label.name, count_of(label.rows, "row"),
                                  classes[index]));
  }
  if (found.empty()) return "";
  const size_t shown = std::min(found.size(), kMostShown);
  return fmt::format("{}{}. To keep spellings apart, list them in labels.",
                     fmt::join(std::span(found).first(shown), ", "),
                     shown < found.size() ? fmt::format(", and {} more", found.size() - shown) : "");
}

}  // namespace ringtune
