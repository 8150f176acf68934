#include "core/data/odd_labels.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/data/label_name.h"
#include "core/data/read/data_faults.h"
#include "core/support/numbers.h"

namespace ringtune {
namespace {

using Keys = std::set<std::string, std::less<>>;

constexpr auto kMarksOfNoLabel = std::to_array<std::string_view>(
    {"--", "?", "n/a", "#n/a", "<na>", "nan", "null", "unlabeled", "unlabelled", "no label"});

bool is_negative(const std::string& key) { return parse_exactly<int64_t>(key).value_or(0) < 0; }

bool means_no_label(const std::string& key, const Keys& keys, bool has_metadata) {
  if (key == "-") return !keys.contains("+");
  if (key != "-1" && key != "-100") return std::ranges::count(kMarksOfNoLabel, key) > 0;
  // A negative label may be a point of a scale: then the others are only 0 and its positive twin, or some are
  // negative too.
  const auto is_on_scale = [&](const std::string& other) {
    return other == key || other == "0" || other == key.substr(1);
  };
  const auto is_scale_mark = [](const std::string& other) {
    return is_negative(other) && other != "-1" && other != "-100";
  };
  return has_metadata ||
         !(std::ranges::all_of(keys, is_on_scale) || std::ranges::any_of(keys, is_scale_mark));
}

std::vector<std::string> parts_of(std::string_view name, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t at = 0; at < name.size();) {
    const size_t end = std::min(name.find_first_of(separators, at), name.size());
    if (std::string key = spelling_key(name.substr(at, end - at)); !key.empty())
      parts.push_back(std::move(key));
    at = end + 1;
  }
  return parts;
}

// "Food, drink and tobacco", "Sci/Tech" and "under 1,000" are names.
bool holds_several(const std::string& name, const Keys& keys) {
  const auto is_label = [&](const std::string& part) { return keys.contains(part); };
  const auto is_integer = [](const std::string& part) { return parse_exactly<int64_t>(part).has_value(); };
  const std::vector<std::string> listed = parts_of(name, ",;|");
  if (listed.size() > 1 && (std::ranges::any_of(listed, is_label) ||
                            std::ranges::all_of(listed, is_integer) || name.find(' ') == std::string::npos))
    return true;
  const std::vector<std::string> joined = parts_of(name, "/+&");
  if (joined.size() > 1 && std::ranges::all_of(joined, is_label)) return true;
  const std::vector<std::string> spaced = parts_of(name, " ");
  return spaced.size() > 1 && std::ranges::all_of(spaced, is_integer);
}

}  // namespace

void reject_odd_labels(std::span<const LabelUse> labels) {
  Keys keys;
  for (const LabelUse& label : labels) keys.insert(spelling_key(label.name));
  const bool has_metadata =
      std::ranges::any_of(labels, [](const LabelUse& label) { return label.number >= 0; });
  DataFaults faults;
  for (const LabelUse& label : labels) {
    if (label.number >= 0) continue;
    const auto add = [&](std::string_view cause, std::string_view fix) {
      faults.add(
          fmt::format("{}: the label \"{}\" ({}) {}. {} such rows out with ignored_labels. If it is a class, "
                      "list all classes in labels.",
                      label.place, label.name, count_of(label.rows, "row"), cause, fix));
    };
    if (means_no_label(spelling_key(label.name), keys, has_metadata)) {
      add("usually means that a row has no label", "Leave");
    } else if (holds_several(label.name, keys)) {
      add("holds several labels",
          "Give each row one, separate them by commas with task multi_label, or leave");
    }
  }
  faults.reject_if_any();
}

}  // namespace ringtune
