#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/options/settings.h"

// Applies the answers of foreign_keys.h to what the user wrote.
namespace ringtune {

bool is_ignored_key(std::string_view name);
bool is_refused_key(std::string_view name);

// Replaces each section by its entries.
std::vector<Setting> lift_sections(const std::vector<Setting>& settings, Faults& faults);

// The one note about all that was ignored.
class IgnoredNote {
 public:
  void add(const std::string& name, std::string_view why = "");
  bool empty() const { return names_.empty(); }
  std::string text() const;

 private:
  Words names_;
  Words reasons_;
};

// Takes the ignored and the refused settings out of `layer`.
void answer_foreign_settings(SettingMap& layer, IgnoredNote& note, Faults& faults);

}  // namespace ringtune
